//go:build long

package chaos_test

import (
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/lists"
)

// setting has the value that an act gives to a role or a database, and the one that the test's own sessions keep.
type setting struct {
	name, meddled, usual string
	// since is the first major version of Postgres that has it.
	since int
}

var (
	timeouts = []setting{
		{"statement_timeout", "2ms", "0", 0},
		{"lock_timeout", "1ms", "0", 0},
		{"idle_in_transaction_session_timeout", "2ms", "0", 0},
		{"idle_session_timeout", "50ms", "0", 0},
		{"transaction_timeout", "5ms", "0", 17},
	}
	formats = []setting{
		{"DateStyle", "SQL, DMY", "ISO,MDY", 0},
		{"TimeZone", "Asia/Kathmandu", "UTC", 0},
		{"extra_float_digits", "-3", "1", 0},
		{"search_path", "nowhere", "public", 0},
		{"default_transaction_isolation", "serializable", `read\ committed`, 0},
	}
	readOnly = []setting{{"default_transaction_read_only", "on", "off", 0}}
)

func settingsOf(server *stack.Postgres, settings []setting) []setting {
	return slices.DeleteFunc(slices.Clone(settings), func(s setting) bool { return s.since > server.Major() })
}

// ownOptions keep a session of the test's own at the usual settings.
func ownOptions(server *stack.Postgres) string {
	settings := settingsOf(server, slices.Concat(timeouts, formats, readOnly))
	return strings.Join(lists.Map(settings, func(s setting) string { return "-c" + s.name + "=" + s.usual }), " ")
}

// ownSettings ends a URL of the test's own, whose sessions the acts neither change nor end.
func ownSettings(server *stack.Postgres) string {
	return "&application_name=meddler&options=" + strings.ReplaceAll(url.QueryEscape(ownOptions(server)), "+", "%20")
}

var settingActs = slices.Concat(
	sessionActs("a shard", onShards, func(t *turn) *rig.Database { return t.shard.Database }),
	sessionActs("a store or the control database", onStores, func(t *turn) *rig.Database {
		return oneOf(t.random, t.Stores[t.store], t.control)
	}),
)

// A setting reaches only new sessions, so each of these acts ends the pipeline's.
func sessionActs(where string, on int, pick func(*turn) *rig.Database) []act {
	return []act{
		{"settings: short timeouts on " + where, on, func(t *turn) { t.alter(pick(t), timeouts) }},
		{"settings: other formats on " + where, on, func(t *turn) { t.alter(pick(t), formats) }},
		{"settings: read-only for a moment on " + where, on, func(t *turn) {
			d := pick(t)
			scope := t.alter(d, readOnly)
			time.Sleep(upTo(t.random, 1500*time.Millisecond))
			t.execAs(superuserOf(d), "ALTER "+scope+" RESET "+readOnly[0].name)
		}},
		{"sessions: end them on " + where, on, func(t *turn) { t.endSessions(pick(t)) }},
	}
}

// alter gives settings to a database or to its owner, and returns which in SQL.
func (t *turn) alter(d *rig.Database, settings []setting) (scope string) {
	scope = oneOf(t.random, "ROLE "+d.Role, "DATABASE "+d.Name)
	var statements []string
	for _, s := range settingsOf(d.Server, settings) {
		statements = append(statements, "ALTER "+scope+" SET "+s.name+" = '"+s.meddled+"'")
	}
	t.execAs(superuserOf(d), strings.Join(statements, "; "))
	t.endSessions(d)
	return scope
}

func (t *turn) endSessions(d *rig.Database) {
	t.execAs(superuserOf(d), `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE usename = '`+d.Role+`' AND application_name <> 'meddler'`)
}
