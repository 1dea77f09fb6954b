package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/pgcheckpoint"
)

// Apply implements sink.Target, in one transaction and one round trip.
//
// It deletes every row that the batch touches and inserts their last states. Unlike an upsert, that can never
// overwrite another tenant's row, and it copes with swapped unique values and with GENERATED ALWAYS identities.
func (r *Replica) Apply(ctx context.Context, batch *sink.Batch) error {
	var statements pgx.Batch
	pgcheckpoint.Queue(&statements, r.schema, batch.Checkpoints)
	if len(batch.Work) > 0 {
		statements.Queue(r.shard.SkipSQL())
	}
	for _, work := range batch.Work {
		if err := r.queue(ctx, &statements, work); err != nil {
			return err
		}
	}
	err := r.db.SendBatch(ctx, &statements).Close()
	if err != nil {
		clear(r.layouts)
	}
	return r.explain(err)
}

func (r *Replica) queue(ctx context.Context, statements *pgx.Batch, work *sink.Work) error {
	byShape := map[*layout][]*sink.Change{}
	for _, change := range r.lastChanges(work.Changes) {
		l, err := r.layout(ctx, change.Table)
		if err != nil {
			return err
		}
		byShape[l] = append(byShape[l], change)
	}
	for l, changes := range byShape {
		identities := columns(changes, l.table.Identity())
		if statements.Queue(l.remove, identities...); l.table.ShardKey == "" {
			statements.Queue(l.forget, identities...)
		}
	}
	// A move starts again after any loss, and its tables cannot be truncated, so only reference tables are swept.
	// The sweep goes before the inserts, whose unique values may be those of rows that it removes.
	below := int64(-1)
	if r.config.Tables[work.View.Table].ShardKey == "" {
		var err error
		if below, err = r.queueSweeps(ctx, statements, work); err != nil {
			return err
		}
	}
	for l, changes := range byShape {
		changes = slices.DeleteFunc(changes, func(c *sink.Change) bool { return c.After == nil || c.Version < below })
		if statements.Queue(l.insert, columns(changes, l.written)...); l.table.ShardKey == "" {
			var versions pg.TextArray
			for _, change := range changes {
				versions.AddString(strconv.FormatInt(change.Version, 10))
			}
			statements.Queue(l.stamp, append(columns(changes, l.table.Identity()), &versions)...)
		}
	}
	return nil
}

// lastChanges gives the last change to each row that the replica takes.
func (r *Replica) lastChanges(changes []*sink.Change) (last []*sink.Change) {
	seen := map[string]bool{}
	var identity []byte
	for _, change := range slices.Backward(changes) {
		if !r.Takes(change.Source, change.Key) {
			continue
		}
		if identity = change.Table.AppendIdentity(identity[:0], change.Row()); !seen[string(identity)] {
			seen[string(identity)], last = true, append(last, change)
		}
	}
	slices.Reverse(last)
	return last
}

// queueSweeps gives the version below which the table keeps no row.
func (r *Replica) queueSweeps(ctx context.Context, statements *pgx.Batch, work *sink.Work) (below int64, err error) {
	below = -1
	for _, sweep := range work.Sweeps {
		if sweep.Partition == r.PartitionOf([]byte(work.View.Table)) && r.Takes(sweep.Source, []byte(work.View.Table)) {
			below = max(below, sweep.Below)
		}
	}
	if below < 0 {
		return below, nil
	}
	sql, err := r.sweepSQL(ctx, work.View.Table)
	statements.Queue(sql, below)
	return below, err
}

func columns(changes []*sink.Change, picked []int) []any {
	arrays := make([]any, len(picked))
	for n, i := range picked {
		var array pg.TextArray
		for _, change := range changes {
			array.Add(change.Table.Columns[i].Type.Text(change.Row()[i]))
		}
		arrays[n] = &array
	}
	return arrays
}

// explain makes a source.Problem of a row that the shard's constraints refuse. The server's detail would quote the row.
func (r *Replica) explain(err error) error {
	const integrityClass, uniqueViolation, exclusionViolation = "23", "23505", "23P01"
	answer, refused := errors.AsType[*pgconn.PgError](err)
	switch {
	case pg.Is(err, uniqueViolation, exclusionViolation):
		return source.Problem{
			Cause: fmt.Sprintf("a row for table %s conflicts on %s with one that shard %s already has", answer.TableName, answer.ConstraintName, r.shard.Name),
			Fix:   "change one of the two (the shard's log names the key), or make the shard key part of the constraint",
		}
	case refused && answer.Code[:2] == integrityClass:
		return source.Problem{Cause: fmt.Sprintf("shard %s refuses a row: %s", r.shard.Name, answer.Message), Fix: "make the shards' tables alike"}
	}
	return pgcheckpoint.Err(err)
}
