package replica

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// A replica cannot just wait for the whole row that follows a partial change. The change may give up a unique value,
// and another row's insert that takes the value would then fail for ever. So the row is patched in place, if the
// replica has it. Where a constraint refuses that, it is deleted. Either way, no barrier passes before the whole row.

func isPartial(change *sink.Change) bool { return len(change.Omitted) > 0 }

// queuePatches updates the rows whose last change is partial, in the columns that it has.
func (r *Replica) queuePatches(ctx context.Context, queue *pgx.Batch, view sink.View, changes []*sink.Change) error {
	if !slices.ContainsFunc(changes, isPartial) {
		return nil
	}
	alike := lists.Group(lists.Filter(managed.LastChanges(changes), isPartial), func(change *sink.Change) string {
		return fmt.Sprintf("%s %q", change.Table.Version(), change.Omitted)
	})
	for _, changes := range alike {
		table, omitted := changes[0].Table, changes[0].Omitted
		s, err := r.statements.Get(view, table, func() (*statements, error) { return r.bind(ctx, table) })
		if err != nil {
			return err
		}
		if changes, err = r.carried(changes, s.encoding); err != nil {
			return err
		}
		sent := lists.Filter(s.all, func(i int) bool { return !table.Columns[i].Among(omitted) })
		if sql := updateSQL(table, s.shape, sent); sql != "" {
			queue.Queue(sql, s.arrays(changes, sent)...)
		}
	}
	return nil
}
