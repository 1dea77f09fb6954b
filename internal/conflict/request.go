package conflict

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// Request asks a shard's Worker to handle everything that the shard has committed, DDL included, without resting.
type Request struct {
	Shard *source.Shard
	// Covers selects the tables that the caller waits for. A failure in any other table does not hold up the answer.
	Covers func(table string) bool

	id       int64
	madeAt   time.Time
	answered bool
}

// Failure is why another shard could not be asked about a table.
type Failure struct{ Table, Cause string }

// Answered is true once the peers have queued every backfill that this shard's changes call for. The findings are then
// up to date too, apart from unfinished scans of large tables.
func (r *Request) Answered() bool { return r.answered }

// Poll sends the request on its first call, and checks for the answer on later ones. It returns the failure that is
// holding up the answer, if there is one.
func (r *Request) Poll(ctx context.Context) (Failure, error) {
	if r.id == 0 {
		return Failure{}, r.send(ctx)
	}
	// Wait for the request's own entry, and for the deleted and emptied ones before it. A later entry counts too if it
	// has failed, or is for a whole table, since trimming may have made it from an earlier one. Written entries do not
	// count.
	left, err := pg.All[Failure](ctx, r.Shard.Schema.On(r.Shard), `
		SELECT table_name, max(error) FROM {schema}.notes
		WHERE id = $1 OR kind = ANY ($2) AND (id < $1 OR error <> '' OR items = '') GROUP BY 1 ORDER BY 2 DESC`,
		r.id, []string{deleted, emptied})
	for _, failure := range left {
		if failure.Table == "" || r.Covers(failure.Table) {
			return failure, err
		}
	}
	r.answered = err == nil
	return Failure{}, err
}

// send commits the entry before it sends the signal. In one transaction, the signal could be streamed before the
// worker's query sees the entry.
func (r *Request) send(ctx context.Context) error {
	var id int64
	insert := r.Shard.Schema.SQL(`INSERT INTO {schema}.notes (kind) VALUES ($1) RETURNING id, noted_at`)
	if err := r.Shard.QueryRow(ctx, insert, requested).Scan(&id, &r.madeAt); err != nil {
		return err
	}
	if err := r.Shard.Signal(ctx, source.Signal{Compare: true}); err != nil {
		return err
	}
	r.id = id
	return nil
}

// RenewIfBackfilled makes the next Poll send the request again if a backfill has run since it was sent. The backfill's
// rows may have added notes that the answer does not cover.
func (r *Request) RenewIfBackfilled(ctx context.Context) error {
	backfilled, err := r.Shard.BackfilledSince(ctx, r.madeAt)
	if backfilled {
		r.id, r.answered = 0, false
	}
	return err
}

// serve answers the open Requests, if there are any.
func (w *Worker) serve(ctx context.Context) error {
	requests, err := pg.Column[int64](ctx, w.Notes.db, `SELECT id FROM {schema}.notes WHERE kind = $1`, requested)
	if err != nil || len(requests) == 0 {
		return err
	}
	clear(w.down)
	w.refreshPlacement(ctx)
	steps := []func(context.Context) error{
		w.Stream.CatchUp, w.Notes.Store, w.planScans, w.recheck, w.handleAll, w.scanSmall, w.compareCopies,
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return w.Notes.dequeue(ctx, requests)
}

// handleAll tries each entry that is in the queue now, once.
func (w *Worker) handleAll(ctx context.Context) error {
	now, err := w.Notes.cutOffNow(ctx)
	for more := true; more && err == nil; {
		more, err = w.handleNext(ctx, now)
	}
	return err
}
