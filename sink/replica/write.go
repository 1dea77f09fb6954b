package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/pgcheckpoint"
)

const uniqueViolation, exclusionViolation, checkViolation = "23505", "23P01", "23514"

// Apply implements sink.Target, in one transaction.
//
// It deletes every moving row that the batch touches and inserts their last states. Unlike an upsert, that can never
// overwrite another tenant's row, and it copes with swapped unique values and with GENERATED ALWAYS identities. The
// application is using the rows of a reference table, so those are updated in place. If that violates a unique
// constraint, as when two rows swap values, the batch is written again by delete and insert. The same goes
// for partial changes: see partial.go.
func (r *Replica) Apply(ctx context.Context, batch *sink.Batch) error {
	err := r.write(ctx, batch, true)
	if pg.Is(err, uniqueViolation, exclusionViolation) && r.filling.Swap(nil) != nil {
		err = r.write(ctx, batch, true)
	}
	if pg.Is(err, uniqueViolation, exclusionViolation, checkViolation) {
		err = r.write(ctx, batch, false)
	}
	if err == nil {
		r.countBackfilled(batch)
	}
	return r.explain(err)
}

func (r *Replica) countBackfilled(batch *sink.Batch) {
	var rows int64
	for _, work := range batch.Work {
		for _, change := range work.Changes {
			if change.Op == schema.Read {
				rows++
			}
		}
	}
	r.backfilled.Add(rows)
}

func (r *Replica) write(ctx context.Context, batch *sink.Batch, inPlace bool) error {
	referrers, err := r.findReferrers(ctx, batch)
	if err != nil {
		return err
	}
	owned, err := r.ownedRows(ctx, batch)
	if err != nil {
		return err
	}
	var queue pgx.Batch
	pgcheckpoint.Queue(&queue, r.schema, batch.Checkpoints)
	if r.filling.Load() != nil {
		queue.Queue(`SELECT set_config('synchronous_commit', 'off', true)`)
	}
	if len(batch.Work) > 0 {
		queue.Queue(r.skipSQL(referrers))
	}
	for _, work := range batch.Work {
		if err := r.queueWork(ctx, &queue, work, owned, inPlace); err != nil {
			return err
		}
	}
	err = r.send(ctx, &queue, referrers)
	if err != nil {
		r.statements.Clear()
	}
	return err
}

// ownedRows returns a test for the changes to rows that the replica's own shard takes the writes of. Those come from a
// shard whose fence was down, and were made to its copy: a unit is handed over only after its last true change.
func (r *Replica) ownedRows(ctx context.Context, batch *sink.Batch) (owned func(*sink.Change) bool, err error) {
	var units []placement.Unit
	if r.Kind == MoveKind && len(batch.Work) > 0 {
		units, err = pg.All[placement.Unit](ctx, r.shard.Schema.On(r.db),
			`SELECT source, destination, bucket FROM {schema}.units WHERE owned`)
	}
	return func(change *sink.Change) bool {
		if len(units) == 0 {
			return false
		}
		unit, _ := r.UnitOf(string(change.Key))
		return slices.Contains(units, unit)
	}, err
}

// queueWork adds one table's statements to the transaction: the deletes, any sweep, the inserts, the patches.
func (r *Replica) queueWork(
	ctx context.Context, queue *pgx.Batch, work *sink.Work, owned func(*sink.Change) bool, inPlace bool,
) error {
	// A local row stays on its shard.
	taken := without(work.Changes, func(c *sink.Change) bool {
		return c.Table.IsLocal(c.Row()) || !r.Takes(c.Source, c.Key) || owned(c)
	})
	if err := r.refuseLossy(taken); err != nil {
		return err
	}
	filling := r.filling.Load()
	if filling != nil {
		filling.note(taken)
	}
	replacing := taken
	if inPlace {
		replacing = without(taken, isPartial)
	}
	byShape := lists.Group(managed.LastChanges(replacing), func(change *sink.Change) string {
		return change.Table.Version()
	})
	below := r.sweptBelow(work)
	stays := func(c *sink.Change) bool { return c.After != nil && !isPartial(c) && c.Version >= below }
	var inserts []*pgx.QueuedQuery
	for _, changes := range byShape {
		table := changes[0].Table
		s, err := r.statements.Get(work.View, table, func() (*statements, error) { return r.bind(ctx, table) })
		if err != nil {
			return err
		}
		if changes, err = r.carried(changes, s.encoding); err != nil {
			return err
		}
		kept := without(changes, func(c *sink.Change) bool { return !stays(c) })
		removed, writes, written := changes, []string{s.insert}, s.stored
		if inPlace && r.Kind == ReferenceKind && s.upsert != nil {
			removed, writes, written = without(changes, stays), s.upsert, s.all
		}
		if filling != nil {
			removed = without(removed, filling.isNew)
		}
		if len(removed) > 0 {
			queue.Queue(s.remove, s.arrays(removed, s.identity)...)
		}
		if r.Kind == ReferenceKind {
			var versions pg.TextArray
			for _, change := range kept {
				versions.AddString(strconv.FormatInt(change.Version, 10))
			}
			queue.Queue(s.deleteVersions, s.arrays(changes, s.identity)...)
			queue.Queue(s.insertVersions, append(s.arrays(kept, s.identity), &versions)...)
		}
		rows := s.arrays(kept, written)
		for _, sql := range writes {
			inserts = append(inserts, &pgx.QueuedQuery{SQL: sql, Arguments: rows})
		}
	}
	// The sweep goes before the inserts, whose unique values may be those of rows that it removes.
	if below >= 0 {
		sql, err := r.sweepSQL(ctx, work.View.Table)
		if err != nil {
			return err
		}
		queue.Queue(sql, below)
	}
	queue.QueuedQueries = append(queue.QueuedQueries, inserts...)
	if !inPlace {
		return nil
	}
	return r.queuePatches(ctx, queue, work.View, taken)
}

func without(changes []*sink.Change, drop func(*sink.Change) bool) []*sink.Change {
	return slices.DeleteFunc(slices.Clone(changes), drop)
}

// sweptBelow returns the version below which the table keeps no row, or -1 if it is not swept.
// Only reference tables are swept. A move copies again after any gap, and its tables cannot be truncated.
func (r *Replica) sweptBelow(work *sink.Work) int64 {
	below, key := int64(-1), []byte(work.View.Table)
	for _, sweep := range work.Sweeps {
		if r.Kind == ReferenceKind && sweep.Partition == r.PartitionOf(key) && r.Takes(sweep.Source, key) {
			below = max(below, sweep.Below)
		}
	}
	return below
}

// arrays returns a statement's arguments: for each of the columns, an array of the changed rows' values.
func (s *statements) arrays(changes []*sink.Change, columns []int) []any {
	arrays, args := make([]pg.TextArray, len(columns)), make([]any, len(columns))
	for n, i := range columns {
		size := 0
		for _, change := range changes {
			size += len(change.Row()[i])
		}
		arrays[n].Grow(len(changes), size)
		args[n] = &arrays[n]
	}
	for _, change := range changes {
		row := change.Row()
		for n, i := range columns {
			arrays[n].AddEscaped(s.encoding, change.Table.Columns[i].Type.Text(row[i]))
		}
	}
	return args
}

// explain turns a constraint violation into a source.Problem. It drops the server's detail, which quotes the row.
func (r *Replica) explain(err error) error {
	const integrityClass = "23"
	answer, refused := errors.AsType[*pgconn.PgError](err)
	switch {
	case pg.Is(err, uniqueViolation, exclusionViolation):
		return source.Problem{
			Cause: fmt.Sprintf("a row for table %s conflicts on %s with one that shard %s already has",
				answer.TableName, answer.ConstraintName, r.shard.Name),
			Fix: "change one of the two (the shard's log names the key), or make the shard key part of the " +
				"constraint",
		}
	case pg.Is(err, pg.UntranslatableCharacter):
		return source.Problem{
			Cause: fmt.Sprintf("a row has a character that the encoding of shard %s lacks", r.shard.Name),
			Fix:   "give the shards the same encoding",
		}
	case refused && answer.Code[:2] == integrityClass:
		return source.Problem{
			Cause: fmt.Sprintf("shard %s refuses a row: %s", r.shard.Name, answer.Message),
			Fix:   "make the shards' tables alike",
		}
	}
	return pgcheckpoint.Err(err)
}
