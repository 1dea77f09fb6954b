package fence

import (
	"context"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// presentTrigger is a row of pg_trigger.
type presentTrigger struct {
	OID uint32
	// Table is qualified. Inherited is set for a partition's copy, which can be disabled by itself, but not dropped.
	Name, Table        string
	Inherited, Enabled bool
	// Subject is as in trigger. Postgres records no column for an inherited one.
	Subject string
	// Outdated is set if an earlier release made it. It works, but is slower.
	Outdated bool
}

type triggerKey struct {
	table uint32
	end   string
}

// presentTriggers are all that the pipeline's fence has on a shard.
type presentTriggers map[triggerKey]presentTrigger

func triggerNames(shard *source.Shard) []string {
	return lists.Map(slices.Concat(keyTriggers, copyTriggers), func(end string) string {
		return triggerName(shard, end)
	})
}

func readTriggers(ctx context.Context, shard *source.Shard) (presentTriggers, error) {
	rows, err := pg.All[presentTrigger](ctx, shard, `
		SELECT tgrelid, tgname::text, tgrelid::regclass::text, tgparentid <> 0, tgenabled = 'A',
		       coalesce(uses.name, replace(encode(tgargs, 'escape'), '\000', '')), uses.outdated
		FROM pg_trigger t, LATERAL (
			SELECT min(attname::text) AS name, count(*) FILTER (WHERE proname = 'require_owner') > 0 AS outdated
			FROM pg_depend d
			LEFT JOIN pg_attribute a ON (a.attrelid, attnum) = (refobjid, refobjsubid) AND attrelid = tgrelid
			LEFT JOIN pg_proc p ON (p.tableoid, p.oid) = (refclassid, refobjid)
			WHERE (classid, objid) = (t.tableoid, t.oid)) uses
		WHERE tgname = ANY ($1::name[])`, triggerNames(shard))
	present := presentTriggers{}
	for _, row := range rows {
		present[triggerKey{row.OID, strings.TrimPrefix(row.Name, triggerName(shard, ""))}] = row
	}
	return present, err
}

// lacks tells whether a trigger is missing, disabled or on the wrong subject, on its table or on a partition.
func (p presentTriggers) lacks(t trigger) bool {
	return slices.ContainsFunc(t.on, func(oid uint32) bool {
		found := p[triggerKey{oid, t.end}]
		return !found.Enabled || !found.Inherited && found.Subject != t.subject
	})
}

// needs is lacks, and is also true if the trigger is outdated.
func (p presentTriggers) needs(t trigger) bool {
	return p.lacks(t) || slices.ContainsFunc(t.on, func(oid uint32) bool { return p[triggerKey{oid, t.end}].Outdated })
}

// has tells whether a table has a trigger, in whatever state.
func (p presentTriggers) has(table uint32, end string) bool {
	return p[triggerKey{table, end}].OID != 0
}

// any tells whether some table has a trigger.
func (p presentTriggers) any(end string) bool {
	for key := range p {
		if key.end == end {
			return true
		}
	}
	return false
}

// dropSQL returns a statement for each trigger that is unwanted.
func (p presentTriggers) dropSQL(shard *source.Shard, unwanted func(triggerKey) bool) (sql []string) {
	for key, t := range p {
		if !t.Inherited && unwanted(key) {
			sql = append(sql, block(briefLockSQL(shard, t.Table, true),
				"DROP TRIGGER IF EXISTS "+pg.Ident(t.Name)+" ON "+t.Table+";\n"))
		}
	}
	slices.Sort(sql)
	return sql
}

// hasHole tells whether any of the triggers that check rows is lacking.
func (p presentTriggers) hasHole(triggers []trigger) bool {
	return slices.ContainsFunc(triggers, func(t trigger) bool { return t.forRows() && p.lacks(t) })
}
