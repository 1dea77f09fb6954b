package conflict

import (
	"context"
	"fmt"
	"math"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// Request asks a shard's Worker to catch up, without resting, with all that the shard has committed.
type Request struct {
	Shard *source.Shard
	// Tables narrows the failures that hold it up, unless there are none.
	Tables []string
	id     int64
}

// Poll makes the request, or sees how it stands. It gives what is still awaited, or "" once other shards have queued
// the backfills that are due, and the findings cover all but the unfinished scans of large tables.
func (r *Request) Poll(ctx context.Context) (awaiting string, err error) {
	shard := r.Shard
	awaiting = fmt.Sprintf("comparing the rows of %s with the other shards", shard.Name)
	if r.id == 0 {
		return awaiting, r.send(ctx)
	}
	// A written entry that fails changes no target, so it holds up no command.
	left, err := pg.Column[string](ctx, shard.DB, shard.Schema.SQL(`
		SELECT error FROM {schema}.notes WHERE kind <> $2 AND (id <= $1 OR error <> '')
		AND (id = $1 OR coalesce(cardinality($3::text[]), 0) = 0 OR table_name = ANY ($3))
		AND NOT (SELECT paused FROM {schema}.state) ORDER BY error DESC LIMIT 1`), r.id, written, r.Tables)
	switch {
	case err != nil || len(left) == 0:
		return "", err
	case left[0] != "":
		return awaiting + ": " + left[0], nil
	}
	return awaiting, nil
}

// send commits the request before the signal, which can be streamed before queries see its transaction.
func (r *Request) send(ctx context.Context) error {
	var id int64
	insert := r.Shard.Schema.SQL(`INSERT INTO {schema}.notes (kind) VALUES ($1) RETURNING id`)
	if err := r.Shard.DB.QueryRow(ctx, insert, awaited).Scan(&id); err != nil {
		return pg.NotSetUp(err)
	}
	if err := r.Shard.Send(ctx, r.Shard.DB, source.Signal{Compare: true}); err != nil {
		return err
	}
	r.id = id
	return nil
}

// serve answers the open Requests, if there are any.
func (w *Worker) serve(ctx context.Context) error {
	shard := w.Notes.shard
	requests, err := pg.Column[int64](ctx, shard.DB, shard.Schema.SQL(`SELECT id FROM {schema}.notes WHERE kind = $1`), awaited)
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
	return dequeue(ctx, shard, requests)
}

// handleAll tries the entries that are in the queue now. A trim can replace them with later ones, so it looks again.
func (w *Worker) handleAll(ctx context.Context) error {
	shard := w.Notes.shard
	var last int64
	err := shard.DB.QueryRow(ctx, shard.Schema.SQL(`
		WITH due AS (UPDATE {schema}.notes SET retry_at = now() WHERE retry_at > now())
		SELECT coalesce(max(id), 0) FROM {schema}.notes`)).Scan(&last)
	for more := true; more && err == nil; {
		more, err = w.handleNext(ctx, last)
	}
	if err == nil {
		_, err = w.handleNext(ctx, math.MaxInt64)
	}
	return err
}
