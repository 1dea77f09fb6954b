package fence

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// The ends of the triggers' names. Partitions inherit a row trigger, but each leaf needs its own for TRUNCATE.
var (
	keyTriggers  = []string{"insert", "update", "delete", "truncate"}
	copyTriggers = []string{"copy", "copy_truncate"}
)

// triggerName starts with a tilde. Triggers fire in the order of their names, and the application's may set the key.
func triggerName(shard *source.Shard, end string) string { return "~" + shard.Schema.Name + "_" + end }

// trigger is one that a table should have.
type trigger struct {
	// end is that of its name, and table is qualified.
	end, table, timing, action string
	// on has the OIDs of the table, and of the partitions that inherit the trigger.
	on []uint32
	// subject is the column that its condition reads, or its argument.
	subject string
}

func (t trigger) forRows() bool { return !strings.HasSuffix(t.end, "truncate") }

// isKeyed tells whether a table has tenants' rows, which the fence should keep on their owners. That includes tables
// which a move does not copy. It excludes those that are left out of capture.
func isKeyed(shape *source.Shape) bool {
	return shape.Kind == schema.Sharded && shape.Column(shape.ShardKey) != nil && !shape.LeftOut && isTable(shape)
}

func isTable(shape *source.Shape) bool { return shape.RelKind == "r" || shape.RelKind == "p" }

func isOwned(shape *source.Shape) bool {
	return shape.Owned && !slices.ContainsFunc(shape.Leaves, func(leaf source.Leaf) bool { return !leaf.Owned })
}

// CanCover tells whether a table can and should be fenced.
func CanCover(shape *source.Shape) bool {
	return isKeyed(shape) && isOwned(shape) && HasStableText(shape.Column(shape.ShardKey))
}

// Covers tells whether the table has been fenced, though its triggers may be in need of repair.
func Covers(ctx context.Context, shard *source.Shard, shape *source.Shape) (bool, error) {
	return pg.Value[bool](ctx, shard, `SELECT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = $1 AND tgname = $2)`,
		shape.OID, triggerName(shard, "insert"))
}

// triggersOfKeys lists those of a sharded table.
//
// The check runs in the triggers' WHEN clause, which either raises an error or is false. So no trigger event is queued,
// the check comes before those of foreign keys, and it follows a rename of the column. Postgres parses that clause
// again for every statement, so it is a single call. Inserts are checked BEFORE the row is written, or a stale copy of
// the row would make them fail as duplicates instead.
func triggersOfKeys(shard *source.Shard, shape *source.Shape) []trigger {
	key, own := pg.Ident(shape.ShardKey), pg.Ident(shard.Schema.Name)
	function := "refuses"
	if keyTypeOf(shape.Column(shape.ShardKey).Type).Name == "integer" {
		function = "refuses_integer"
	}
	row := func(event, timing, before, after string) trigger {
		condition := fmt.Sprintf("%s(%s.%s, %s.%[3]s)", function, before, key, after)
		return trigger{
			end: event, table: shape.Qualified(), timing: timing + " " + event, subject: shape.ShardKey,
			action: fmt.Sprintf("FOR EACH ROW WHEN (%s.%s) EXECUTE FUNCTION %[1]s.never_called()", own, condition),
			on:     append(source.LeafOIDs(shape), shape.OID),
		}
	}
	inserting := "BEFORE"
	if shape.Column(shape.ShardKey).Generated != "" {
		inserting = "AFTER"
	}
	return append([]trigger{
		row("insert", inserting, "NEW", "NEW"),
		row("update", "AFTER", "OLD", "NEW"),
		row("delete", "AFTER", "OLD", "OLD"),
	}, truncateTriggers(shape, "truncate", "EXECUTE FUNCTION "+own+".refuse_truncate()", "")...)
}

// triggersOfCopy lists those of a copy of a replicated reference table, whose original is on the shard home.
// Under a BEFORE trigger, the replica's updates would lock rows against the checks of foreign keys.
func triggersOfCopy(shard *source.Shard, shape *source.Shape, home string) []trigger {
	refuse := "EXECUTE FUNCTION " + pg.Ident(shard.Schema.Name, "refuse_copy") + "(" + pg.Literal(home) + ")"
	return append(truncateTriggers(shape, "copy_truncate", refuse, home), trigger{
		end: "copy", table: shape.Qualified(), timing: "AFTER INSERT OR UPDATE OR DELETE", subject: home,
		action: "FOR EACH ROW " + refuse, on: append(source.LeafOIDs(shape), shape.OID),
	})
}

// truncateTriggers has one for each leaf. Truncating their parent fires them too.
func truncateTriggers(shape *source.Shape, end, action, subject string) []trigger {
	return lists.Map(shape.Leaves, func(leaf source.Leaf) trigger {
		return trigger{end, leaf.Name, "BEFORE TRUNCATE", action, []uint32{leaf.OID}, subject}
	})
}

// createSQL is the statement that gives a table some of its triggers, in place of any with the same names. All of the
// table's writers queue while it waits for its lock, so it gives up soon.
func createSQL(shard *source.Shard, shape *source.Shape, triggers []trigger) string {
	sql := lists.Map(triggers, func(t trigger) string {
		return fmt.Sprintf(
			"CREATE OR REPLACE TRIGGER %s %s ON %s %s;\nALTER TABLE %[3]s ENABLE ALWAYS TRIGGER %[1]s;\n",
			pg.Ident(triggerName(shard, t.end)), t.timing, t.table, t.action)
	})
	if shape.Kind == schema.Sharded {
		sql = append(sql, rememberSQL(shard, shape.Qualified()))
	}
	return block(append([]string{briefLockSQL(shard, shape.Qualified(), false)}, sql...)...)
}

func briefLockSQL(shard *source.Shard, table string, exclusive bool) string {
	return fmt.Sprintf("SET LOCAL lock_timeout = '25ms';\nPERFORM %s(%s, %t);\n",
		pg.Ident(shard.Schema.Name, "await_users"), pg.Literal(table), exclusive)
}

// rememberSQL records that a table is fenced. Without that record, a table whose triggers were all dropped would look
// like one that never had any.
func rememberSQL(shard *source.Shard, table string) string {
	return shard.Schema.SQL("INSERT INTO {schema}.fenced VALUES (") + pg.Literal(table) + ") ON CONFLICT DO NOTHING;\n"
}

// MissingTriggersSQL returns a statement for each of the tables that is not fully fenced. It ignores those that cannot
// be.
func MissingTriggersSQL(ctx context.Context, shard *source.Shard, shapes []*source.Shape) (sql []string, err error) {
	present, err := readTriggers(ctx, shard)
	for _, shape := range lists.Filter(shapes, CanCover) {
		if missing := lists.Filter(triggersOfKeys(shard, shape), present.lacks); len(missing) > 0 {
			sql = append(sql, createSQL(shard, shape, missing))
		}
	}
	return sql, err
}

// Unguarded returns those of the tables that could be fenced, and now accept rows of any key.
func Unguarded(ctx context.Context, shard *source.Shard, shapes []*source.Shape) ([]*source.Shape, error) {
	present, err := readTriggers(ctx, shard)
	if err != nil {
		return nil, err
	}
	return lists.Filter(shapes, func(shape *source.Shape) bool {
		return CanCover(shape) && present.hasHole(triggersOfKeys(shard, shape))
	}), nil
}
