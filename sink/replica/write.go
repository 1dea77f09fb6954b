package replica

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

const uniqueViolation, exclusionViolation = "23505", "23P01"

// Apply implements sink.Target, in one transaction and one round trip.
//
// It deletes every moving row that the batch touches and inserts their last states. Unlike an upsert, that can never
// overwrite another tenant's row, and it copes with swapped unique values and with GENERATED ALWAYS identities.
// Reference rows are in use meanwhile, so they are upserted unless their unique values are in each other's way.
func (r *Replica) Apply(ctx context.Context, batch *sink.Batch) error {
	inPlace := r.Kind == ReferenceKind
	err := r.write(ctx, batch, inPlace)
	if inPlace && pg.Is(err, uniqueViolation, exclusionViolation) {
		err = r.write(ctx, batch, false)
	}
	return r.explain(err)
}

func (r *Replica) write(ctx context.Context, batch *sink.Batch, inPlace bool) error {
	var statements pgx.Batch
	pgcheckpoint.Queue(&statements, r.schema, batch.Checkpoints)
	if len(batch.Work) > 0 {
		statements.Queue(r.shard.SkipSQL())
	}
	for _, work := range batch.Work {
		if err := r.queue(ctx, &statements, work, inPlace); err != nil {
			return err
		}
	}
	err := r.db.SendBatch(ctx, &statements).Close()
	if err != nil {
		clear(r.layouts)
	}
	return err
}

func (r *Replica) queue(ctx context.Context, statements *pgx.Batch, work *sink.Work, inPlace bool) error {
	byShape := map[*layout][]*sink.Change{}
	for _, change := range r.lastChanges(work.Changes) {
		l, err := r.layout(ctx, change.Table)
		if err != nil {
			return err
		}
		byShape[l] = append(byShape[l], change)
	}
	// A move starts again after any loss, and its tables cannot be truncated, so only reference tables are swept.
	below := int64(-1)
	if r.Kind == ReferenceKind {
		below = r.sweptBelow(work)
	}
	stays := func(c *sink.Change) bool { return c.After != nil && c.Version >= below }
	for l, changes := range byShape {
		removed, kept := changes, slices.DeleteFunc(slices.Clone(changes), func(c *sink.Change) bool { return !stays(c) })
		if inPlace && l.upsert != nil {
			removed = slices.DeleteFunc(slices.Clone(changes), stays)
		}
		statements.Queue(l.remove, columns(removed, l.table.Identity())...)
		if r.Kind == ReferenceKind {
			var versions pg.TextArray
			for _, change := range kept {
				versions.AddString(strconv.FormatInt(change.Version, 10))
			}
			statements.Queue(l.forget, columns(changes, l.table.Identity())...)
			statements.Queue(l.stamp, append(columns(kept, l.table.Identity()), &versions)...)
		}
		byShape[l] = kept
	}
	// The sweep goes before the writes, whose unique values may be those of rows that it removes.
	if below >= 0 {
		sql, err := r.sweepSQL(ctx, work.View.Table)
		if err != nil {
			return err
		}
		statements.Queue(sql, below)
	}
	for l, changes := range byShape {
		if !inPlace || l.upsert == nil {
			statements.Queue(l.insert, columns(changes, l.written)...)
			continue
		}
		rows := columns(changes, l.all)
		for _, sql := range l.upsert {
			statements.Queue(sql, rows...)
		}
	}
	return nil
}

// lastChanges gives the last change to each row that the replica takes. A local row stays on its shard.
func (r *Replica) lastChanges(changes []*sink.Change) (last []*sink.Change) {
	seen := map[string]bool{}
	var identity []byte
	for _, change := range slices.Backward(changes) {
		if change.Table.IsLocal(change.Row()) || !r.Takes(change.Source, change.Key) {
			continue
		}
		if identity = change.Table.AppendIdentity(identity[:0], change.Row()); !seen[string(identity)] {
			seen[string(identity)], last = true, append(last, change)
		}
	}
	slices.Reverse(last)
	return last
}

// sweptBelow gives the version below which the table keeps no row, or -1.
func (r *Replica) sweptBelow(work *sink.Work) int64 {
	below := int64(-1)
	for _, sweep := range work.Sweeps {
		if sweep.Partition == r.PartitionOf([]byte(work.View.Table)) && r.Takes(sweep.Source, []byte(work.View.Table)) {
			below = max(below, sweep.Below)
		}
	}
	return below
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
	const integrityClass = "23"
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
