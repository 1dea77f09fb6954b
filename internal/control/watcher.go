package control

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/retry"
)

const (
	pollInterval = 500 * time.Millisecond
	pollTimeout  = 2 * time.Second
)

// Watcher holds the last known placement.
type Watcher struct {
	db      *DB
	current atomic.Pointer[Placement]
}

// NewWatcher starts from the configuration's placement.
func NewWatcher(db *DB, cfg *config.Config) *Watcher {
	w := &Watcher{db: db}
	w.current.Store(FromFile(cfg))
	return w
}

// Placement never blocks.
func (w *Watcher) Placement() *Placement { return w.current.Load() }

// Refresh asks the control database once, briefly.
func (w *Watcher) Refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	later, err := w.db.PlacementAfter(ctx, w.Placement().Epoch)
	if later != nil && err == nil {
		w.current.Store(later)
	}
	return err
}

// Run keeps refreshing until the context ends.
func (w *Watcher) Run(ctx context.Context, log zerolog.Logger) {
	for down := false; retry.Sleep(ctx, pollInterval) == nil; {
		err := w.Refresh(ctx)
		if err != nil && !down && ctx.Err() == nil {
			log.Warn().Err(err).Int64("epoch", w.Placement().Epoch).Msg("going on with the last known placement")
		}
		down = err != nil
	}
}
