package fence

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
)

// TriggersSQL gives the statements that a table still needs to be fenced, or "".
//
// The check is the triggers' WHEN clause, which raises or is false. That queues no event, comes before foreign
// keys are checked, and follows a rename of the column. Inserts are checked first of all, so that a stale copy of
// the row cannot answer with a duplicate key instead. The tilde puts the check after triggers that may set the key.
// A row with no shard key passes, whether or not the column allows one yet.
func TriggersSQL(ctx context.Context, shard *source.Shard, shape *source.Shape) (string, error) {
	root, key := shape.Qualified(), pg.Ident(shape.ShardKey)
	check := func(row string) string {
		requireOwner := pg.Ident(shard.Schema.Name, "require_owner")
		return fmt.Sprintf("(%s.%s IS NULL OR %s(format('%%s', %[1]s.%[2]s)))", row, key, requireOwner)
	}
	unless := func(condition string) string {
		return "FOR EACH ROW WHEN (NOT (" + condition + ")) EXECUTE FUNCTION " + pg.Ident(shard.Schema.Name, "never_called") + "()"
	}
	inserting := "BEFORE"
	if shape.Column(shape.ShardKey).Generated != "" {
		inserting = "AFTER"
	}
	sameKey := fmt.Sprintf(`OLD.%s IS NOT NULL AND format('%%s', OLD.%[1]s) = format('%%s', NEW.%[1]s) COLLATE "C"`, key)
	type trigger struct{ timing, event, table, action string }
	triggers := []trigger{
		{inserting, "insert", root, unless(check("NEW"))},
		{"AFTER", "update", root, unless(check("OLD") + " AND (" + sameKey + " OR " + check("NEW") + ")")},
		{"AFTER", "delete", root, unless(check("OLD"))},
	}
	// Partitions inherit the row triggers, but not this one. Truncating their parent fires it too.
	for _, leaf := range shape.Leaves {
		triggers = append(triggers, trigger{"BEFORE", "truncate", leaf.Name, "EXECUTE FUNCTION " + pg.Ident(shard.Schema.Name, "refuse_truncate") + "()"})
	}
	var sql string
	for _, t := range triggers {
		name := triggerName(shard, t.event)
		var working bool
		// A trigger that has no test for NULL takes that for the empty key.
		err := shard.QueryRow(ctx, `
			SELECT coalesce(bool_and(
				tgenabled = 'A' AND (NOT $4 OR tgqual IS NULL OR tgqual::text LIKE '%NULLTEST%')), false)
			FROM pg_trigger WHERE tgname = $1 AND (tgrelid = $2::regclass OR tgrelid = ANY ($3))`,
			name, t.table, leavesUnder(shape, t.table == root), shape.NullableKey()).Scan(&working)
		if err != nil {
			return "", err
		}
		if !working {
			sql += fmt.Sprintf("CREATE OR REPLACE TRIGGER %s %s %s ON %s %s;\nALTER TABLE %[4]s ENABLE ALWAYS TRIGGER %[1]s;\n",
				pg.Ident(name), t.timing, t.event, t.table, t.action)
		}
	}
	return sql, nil
}

func triggerName(shard *source.Shard, event string) string {
	return "~" + shard.Schema.Name + "_" + event
}

// Covers tells whether the table has been fenced, though its triggers may be in need of repair.
func Covers(ctx context.Context, shard *source.Shard, shape *source.Shape) (covered bool, err error) {
	err = shard.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = $1 AND tgname = $2)`,
		shape.OID, triggerName(shard, "insert")).Scan(&covered)
	return covered, err
}

func leavesUnder(shape *source.Shape, root bool) (oids []uint32) {
	for i := 0; root && i < len(shape.Leaves); i++ {
		oids = append(oids, shape.Leaves[i].OID)
	}
	return oids
}

// AwaitOlderWriters waits out the transactions that may still run the fence's earlier functions, or none.
// Any other will notice the new ones when it locks a table. It reports each transaction that it waits for.
func AwaitOlderWriters(
	ctx context.Context, shard *source.Shard, shapes []*source.Shape, waiting func(transaction string),
) error {
	var leaves []uint32
	for _, shape := range shapes {
		leaves = append(leaves, leavesUnder(shape, true)...)
	}
	writers := func() ([]string, error) {
		return pg.Column[string](ctx, shard, lockersSQL+` AND mode = 'RowExclusiveLock' AND relation = ANY ($1)`, leaves)
	}
	// A transaction changes its name when it is prepared, and the second round finds it under the new one.
	for range 2 {
		older, err := writers()
		for err == nil && len(older) > 0 {
			if err := retry.Sleep(ctx, 50*time.Millisecond); err != nil {
				return err
			}
			var now []string
			now, err = writers()
			if older = slices.DeleteFunc(older, func(name string) bool { return !slices.Contains(now, name) }); len(older) > 0 {
				waiting(older[0])
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
