package control

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
)

const (
	// The watcher polls as well as listens, since a pooler or a broken connection loses notifications.
	pollInterval = 500 * time.Millisecond
	pollTimeout  = 2 * time.Second
)

// Watcher holds the last known placement. While the control database is unreachable or empty, it asks the shards, so
// that a process which is cut off from it does not go on routing a key to its former owner.
type Watcher struct {
	db      *DB
	config  *config.Config
	current atomic.Pointer[Placement]

	mu sync.Mutex
	// changed is closed and replaced at each new placement, and when Run ends.
	changed chan struct{}
	ended   bool
}

// NewWatcher starts from the configuration's placement.
func NewWatcher(db *DB, cfg *config.Config) *Watcher {
	w := &Watcher{db: db, config: cfg, changed: make(chan struct{})}
	w.current.Store(FromFile(cfg))
	return w
}

// Placement never blocks.
func (w *Watcher) Placement() *Placement { return w.current.Load() }

// After waits for a placement above an epoch. If the context or Run ends first, it returns the current one.
func (w *Watcher) After(ctx context.Context, epoch int64) *Placement {
	for {
		w.mu.Lock()
		p, changed, ended := w.Placement(), w.changed, w.ended
		w.mu.Unlock()
		if p.Epoch > epoch || ended {
			return p
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return w.Placement()
		}
	}
}

// update stores p if it is later than the current placement, and wakes the callers of After.
func (w *Watcher) update(p *Placement, ended bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	later := p != nil && p.Epoch > w.Placement().Epoch
	if later {
		w.current.Store(p)
	}
	if later || ended {
		close(w.changed)
		w.changed, w.ended = make(chan struct{}), w.ended || ended
	}
}

// Refresh reads the placement once, with a short timeout. It returns the control database's error, even if the shards
// have answered in its place.
func (w *Watcher) Refresh(ctx context.Context) error {
	shards, _ := source.OpenAll(w.config) // without them there is only the control database
	defer shards.Close()
	return w.refresh(ctx, shards)
}

func (w *Watcher) refresh(ctx context.Context, shards source.Shards) error {
	limited, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	later, err := w.db.PlacementAfter(limited, w.Placement().Epoch)
	unknown := err != nil || later == nil && w.Placement().Epoch == 0
	if unknown && w.Placement().Spec != nil {
		limited, cancel := context.WithTimeout(ctx, pollTimeout/2)
		defer cancel()
		copies, _ := AskShards(limited, shards) // either shard of a cutover can tell of it
		later, _ = copies.Placement()
	}
	w.update(later, false)
	return err
}

// Run keeps refreshing until the context ends.
func (w *Watcher) Run(ctx context.Context, log zerolog.Logger) {
	defer w.update(nil, true)
	shards, _ := source.OpenAll(w.config) // as in Refresh
	defer shards.Close()
	notified := make(chan struct{}, 1)
	// The listener's errors are dropped, since the polls report an outage.
	go retry.Supervise(ctx, func() error { return w.listen(ctx, notified) }, func(error) {})
	for down := false; ; {
		select {
		case <-notified:
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return
		}
		err := w.refresh(ctx, shards)
		if err != nil && !down && ctx.Err() == nil {
			log.Warn().Err(err).Int64("epoch", w.Placement().Epoch).Msg("going on with the last known placement")
		}
		down = err != nil
	}
}

func (w *Watcher) listen(ctx context.Context, notified chan<- struct{}) error {
	conn, err := pgx.ConnectConfig(ctx, w.db.Pool.Config().ConnConfig)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	err = pg.Exec(ctx, conn, "LISTEN "+pg.Ident(w.db.Schema.Name))
	for err == nil {
		retry.Wake(notified) // the first time, for any placement that was recorded before LISTEN
		_, err = conn.WaitForNotification(ctx)
	}
	return err
}
