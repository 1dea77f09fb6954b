package conflict

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// Request asks a shard's Worker to catch up, without resting, with all that the shard has committed, DDL included.
type Request struct {
	Shard *source.Shard
	// Covers picks the tables whose failures hold it up.
	Covers func(table string) bool

	id       int64
	madeAt   time.Time
	answered bool
}

// Failure is why another shard could not be asked about a table.
type Failure struct{ Table, Cause string }

// Answered is true once all shards have queued the backfills that this one's changes call for,
// and its findings cover all but the unfinished scans of large tables.
func (r *Request) Answered() bool { return r.answered }

// Poll makes the request, or sees how it stands. It gives the failure that holds it up, if one does.
func (r *Request) Poll(ctx context.Context) (Failure, error) {
	if r.id == 0 {
		return Failure{}, r.send(ctx)
	}
	// A written entry changes no target, so it holds up no command. A later one for a whole table may come from a trim.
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

// send commits the request before the signal, which can be streamed before queries see its transaction.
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

// RenewIfBackfilled has the next Poll make the request again, if a backfill has been running since it was made.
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
