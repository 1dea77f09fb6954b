package control

import (
	"context"
	"time"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema/placement"
)

// History is what the control database records of moves.
type History struct {
	// Moves has the routes of every recorded move, including one that is open.
	Moves []*placement.Routes
	// Complete is false if some epochs are missing, as after the control database has been lost or restored.
	Complete bool
	// Age is how long ago the latest placement was recorded. It is 0 if the watcher knows a later one.
	Age time.Duration
}

// History reads the history from the control database.
func (w *Watcher) History(ctx context.Context) (h History, err error) {
	err = w.db.Pool.QueryRow(ctx, w.db.Schema.SQL(`
		SELECT coalesce(count(*) = max(epoch) AND max(epoch) >= $1, false),
		       CASE WHEN max(epoch) >= $1 THEN now() - max(recorded_at) ELSE '0' END
		FROM {schema}.placements`), w.Placement().Epoch).Scan(&h.Complete, &h.Age)
	if err != nil {
		return History{}, err
	}
	routings, err := pg.All[placement.Routing](ctx, w.db.Pool, w.db.Schema.SQL(`
		SELECT DISTINCT ON (move -> 'id') epoch, shards, spec, move FROM {schema}.placements WHERE move IS NOT NULL`))
	if err != nil {
		return History{}, err
	}
	for _, routing := range routings {
		p, err := Compile(routing)
		if err != nil {
			return History{}, err
		}
		h.Moves = append(h.Moves, p.Routes)
	}
	return h, nil
}

// HasMoved tells whether the history shows a cutover. through is its last epoch, or 0 if any is missing.
func (db *DB) HasMoved(ctx context.Context) (moved bool, through int64, err error) {
	err = db.Schema.On(db.Pool).QueryRow(ctx, `
		SELECT coalesce(bool_or(move ? 'writes'), false), CASE count(*) WHEN max(epoch) THEN count(*) ELSE 0 END
		FROM {schema}.placements`).Scan(&moved, &through)
	return moved, through, pg.IgnoreMissing(err)
}
