package fence

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
)

// writersPoll is the longest pause in AwaitOlderWriters. A transaction that ends sooner is not worth reporting.
const writersPoll = 50 * time.Millisecond

// TriggersSQL returns the statements that a table still needs to be fenced, or "".
//
// The check runs in the triggers' WHEN clause, which either raises an error or is false. So no trigger event is queued,
// the check comes before those of foreign keys, and it follows a rename of the column. Inserts are checked BEFORE the
// row is written, or a stale copy of the row would make them fail as duplicates instead. A row with no shard key
// passes, whether or not the column allows NULL yet.
func TriggersSQL(ctx context.Context, shard *source.Shard, shape *source.Shape) (string, error) {
	root, key := shape.Qualified(), pg.Ident(shape.ShardKey)
	check := func(row string) string {
		return fmt.Sprintf("(%s.%s IS NULL OR %s(format('%%s', %[1]s.%[2]s)))",
			row, key, pg.Ident(shard.Schema.Name, "require_owner"))
	}
	execute := func(name string) string { return "EXECUTE FUNCTION " + pg.Ident(shard.Schema.Name, name) + "()" }
	unless := func(condition string) string {
		return "FOR EACH ROW WHEN (NOT (" + condition + ")) " + execute("never_called")
	}
	inserting := "BEFORE"
	if shape.Column(shape.ShardKey).Generated != "" {
		inserting = "AFTER"
	}
	sameKey := fmt.Sprintf(`OLD.%s IS NOT NULL AND format('%%s', OLD.%[1]s) = format('%%s', NEW.%[1]s) COLLATE "C"`,
		key)
	type trigger struct{ timing, event, table, action string }
	triggers := []trigger{
		{inserting, "insert", root, unless(check("NEW"))},
		{"AFTER", "update", root, unless(check("OLD") + " AND (" + sameKey + " OR " + check("NEW") + ")")},
		{"AFTER", "delete", root, unless(check("OLD"))},
	}
	// Partitions inherit the row triggers, but not this one. Truncating their parent fires it too.
	for _, leaf := range shape.Leaves {
		triggers = append(triggers, trigger{"BEFORE", "truncate", leaf.Name, execute("refuse_truncate")})
	}
	var sql string
	for _, t := range triggers {
		name := triggerName(shard, t.event)
		// A trigger with no test for NULL treats NULL as the empty key, so it is replaced once the column allows NULL.
		working, err := pg.Value[bool](ctx, shard, `
			SELECT coalesce(bool_and(
				tgenabled = 'A' AND (NOT $4 OR tgqual IS NULL OR tgqual::text LIKE '%NULLTEST%')), false)
			FROM pg_trigger WHERE tgname = $1 AND (tgrelid = $2::regclass OR tgrelid = ANY ($3))`,
			name, t.table, leavesUnder(shape, t.table == root), shape.NullableKey())
		if err != nil {
			return "", err
		}
		if !working {
			sql += fmt.Sprintf("CREATE OR REPLACE TRIGGER %s %s %s ON %s %s;\n"+
				"ALTER TABLE %[4]s ENABLE ALWAYS TRIGGER %[1]s;\n",
				pg.Ident(name), t.timing, t.event, t.table, t.action)
		}
	}
	return sql, nil
}

// triggerName starts with a tilde. Triggers fire in the order of their names, and the application's may set the key.
func triggerName(shard *source.Shard, event string) string {
	return "~" + shard.Schema.Name + "_" + event
}

// Covers tells whether the table has been fenced, though its triggers may be in need of repair.
func Covers(ctx context.Context, shard *source.Shard, shape *source.Shape) (bool, error) {
	return pg.Value[bool](ctx, shard, `SELECT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = $1 AND tgname = $2)`,
		shape.OID, triggerName(shard, "insert"))
}

// leavesUnder returns the OIDs of the table's leaves for a trigger on its root, and nothing for one on a leaf.
func leavesUnder(shape *source.Shape, root bool) (oids []uint32) {
	for i := 0; root && i < len(shape.Leaves); i++ {
		oids = append(oids, shape.Leaves[i].OID)
	}
	return oids
}

// AwaitOlderWriters waits for the open transactions that have written to the tables, since they may still be running
// the fence's earlier functions, or none. Any other transaction will notice the new ones when it locks a table.
// It calls waiting with the name of a transaction that it is waiting for.
func AwaitOlderWriters(
	ctx context.Context, shard *source.Shard, shapes []*source.Shape, waiting func(transaction string),
) error {
	leaves := lists.FlatMap(shapes, func(shape *source.Shape) []uint32 { return leavesUnder(shape, true) })
	const writersSQL = lockersSQL + ` AND mode = 'RowExclusiveLock' AND relation = ANY ($1)`
	// A transaction changes its name when it is prepared, and the second round finds it under the new one.
	for range 2 {
		older, err := pg.Column[string](ctx, shard, writersSQL, leaves)
		if err != nil {
			return err
		}
		started := time.Now()
		err = retry.Poll(ctx, writersPoll, func() (bool, error) {
			open, err := pg.Column[string](ctx, shard, writersSQL, leaves)
			older = slices.DeleteFunc(older, func(name string) bool { return !slices.Contains(open, name) })
			if len(older) > 0 && time.Since(started) >= writersPoll {
				waiting(older[0])
			}
			return len(older) == 0, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
