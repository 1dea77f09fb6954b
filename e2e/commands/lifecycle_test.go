package commands_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/e2e/shop"
)

func TestFromInitToTeardown(t *testing.T) {
	r := rig.New(t, rig.Options{})
	s := r.FillShop(10, 200)
	r.EachShard(`CREATE TABLE countries (code text PRIMARY KEY); CREATE TABLE audit_log (line text)`)
	s1, s2 := r.Shards["s1"], r.Shards["s2"]
	t.Setenv("S1_URL", s1.URL)
	t.Setenv("S2_URL", s2.URL)
	t.Setenv("G1_URL", r.Stores["g1"].URL)

	starter := r.Must("init", "--name", r.Name, "--brokers", r.Kafka.Addrs()[0], "--store",
		r.Stores["g1"].URL, s1.URL, s2.URL)
	require.Contains(t, starter, `"*": {shard_key: merchant_id}`)
	require.NotContains(t, starter, "reference")
	require.Contains(t, starter, "# audit_log is left out: on s1 it has no primary key")
	require.NoError(t, os.WriteFile(r.ConfigPath(), []byte(starter), 0o600))
	require.Contains(t, r.Must("check"), "Next: shardstream setup")
	requireUntouched(t, r)

	r.Must("setup")
	require.Contains(t, r.Must("setup"), "in 0 steps")
	require.Equal(t, "idle", r.Status().Shards[0].State)
	unheard := r.Spawn("wait")
	unheard.AwaitLog("is `shardstream run` capturing it?")
	unheard.Kill()
	require.Contains(t, r.Try("wait", "--timeout", "300ms").Stderr, "gave up waiting")
	loading := r.Try("lookup", "orders_by_customer_email", "nobody")
	require.Equal(t, 1, loading.Status)
	require.Contains(t, loading.Stderr, "incomplete")

	process := r.Start("--listen", "127.0.0.1:0")
	r.RequireRight()
	require.Contains(t, r.Must("lookup", "merchants_by_owner_email", " OWNER7@example.com", "--rows"),
		`"name":"Merchant 7"`)
	require.Equal(t, "No match.\n", r.Must("lookup", "merchants_by_owner_email", "nobody"))
	var answer rig.Answer
	require.NoError(t,
		json.Unmarshal([]byte(r.Must("lookup", "merchants_by_owner_email", "owner7@example.com", "--json")), &answer))
	require.Equal(t, s.ShardOf(7), answer.Matches[0].Shard)
	require.Regexp(t, `(?s)s1 +streaming +1 .*gsi.g1 +current`, r.Must("status"))

	tail := r.Spawn("tail", "--table", "merchants", "--key", "7", "--limit", "1")
	rig.Until(t, "tail has printed a change", func() bool {
		r.EachShard(`UPDATE merchants SET country = 'FR'`)
		return strings.HasSuffix(tail.Log(), "\n")
	})
	require.Zero(t, tail.ExitStatus())
	require.Regexp(t, `^\{"before":\{"merchant_id":7,.*"country":"FR".*"op":"u".*\}\n$`, tail.Log())
	require.Equal(t, 10, strings.Count(r.Must("tail", "--table", "merchants", "--from-start", "-n", "10"), "\n"))

	// A process that is still running must not bring the slot back.
	r.Must("teardown", "--yes")
	process.AwaitLog("shardstream setup")
	require.Zero(t, footprint(s1)+footprint(s2))
	require.True(t, hasTopic(t, r))

	r.EachShard(`DELETE FROM orders WHERE order_id < 5`)
	r.Must("setup")
	r.RequireRight()
	process.Stop()
	r.Must("teardown", "--yes", "--targets")
	r.Must("teardown", "--yes", "--targets")
	require.Zero(t, footprint(s1)+footprint(s2)+footprint(r.Stores["g1"]))
	require.False(t, hasTopic(t, r))
}

func TestADBACanRunWhatTheDryRunPrints(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.FillShop(4, 40)
	script := r.Must("setup", "--dry-run")
	requireUntouched(t, r)
	databases := map[string]*rig.Database{
		"shard s1": r.Shards["s1"], "shard s2": r.Shards["s2"], "gsi.g1": r.Stores["g1"], "gsi.g2": r.Stores["g2"],
		"control database": r.Stores["g1"],
	}
	for section := range strings.SplitSeq(script, "-- ==== ") {
		if name, sql, _ := strings.Cut(section, " ====\n"); databases[name] != nil {
			psql := exec.Command(filepath.Join(databases[name].Server.BinDir(), "psql"), "-X", "-v", "ON_ERROR_STOP=1",
				databases[name].URL)
			psql.Stdin = strings.NewReader(sql)
			output, err := psql.CombinedOutput()
			require.NoError(t, err, "%s", output)
			delete(databases, name)
		}
	}
	require.Empty(t, databases)
	require.Equal(t, 1, strings.Count(r.Must("setup", "--dry-run"), "-- ==== "), "only Kafka is left")
	r.Up()
	r.RequireRight()
}

func TestRouteNeedsNoServerAndAnAddedShardMovesNoKey(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	require.Contains(t, r.Try("route", "1").Stderr, "no placement")
	r.Set("placement", `{ring: {}, directory: {"937": s1}}`)
	keys := []string{"route", "--", "1", "42", "4920", "-7", "937"}
	const owners = "s2\ns2\ns1\ns1\ns1\n"

	r.Set("control.url", `"postgres://%s/control"`, closedPort(t))
	require.Equal(t, owners, r.Must(keys...))
	r.Set("control", "")

	r.Must("setup")
	for range 3 {
		r.AddShard(nil).Exec(shop.Schema)
	}
	r.Must("setup")
	require.Equal(t, owners, r.Must(keys...))
}

func TestEveryCommandHasHelpWithAnExample(t *testing.T) {
	t.Parallel()
	r := &rig.Rig{T: t, Dir: t.TempDir()}
	for _, command := range []string{
		"init", "check", "setup", "run", "wait", "status", "lookup", "route", "tail", "backfill", "verify", "rebuild",
		"dead-letters list", "dead-letters retry", "teardown",
	} {
		require.Contains(t, r.Must(append(strings.Fields(command), "--help")...), "Examples:\n  shardstream "+command)
	}
}
