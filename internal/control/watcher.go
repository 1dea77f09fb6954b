package control

import (
	"context"
	"errors"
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
	// longSilence is a time between two polls in which a whole move and a restore could have passed unseen.
	longSilence = 10 * time.Second
	// lastShardWait is how long a watcher waits for the one shard that it can do without.
	lastShardWait = 250 * time.Millisecond
)

// ErrUnconfirmed means that the placement could be out of date, and that nothing can tell.
var ErrUnconfirmed = errors.New("the control database is empty or has been restored, and too few shards answer to " +
	"confirm the placement: bring back all shards but one")

// Watcher holds the latest placement that the control database or the shards have told it of. It asks the shards when
// it starts, since the control database may have been restored, and for as long as that is unreachable or looks so.
type Watcher struct {
	db      *DB
	config  *config.Config
	current atomic.Pointer[Placement]

	mu sync.Mutex
	// changed is closed and replaced at each new placement, and when Run ends.
	changed chan struct{}
	ended   bool
	// polled is when the control database last answered, and suspect is set if it then showed a loss. trusted is set
	// while it answers, shows none, and is not behind the watcher.
	polled           time.Time
	trusted, suspect bool
	// asked is set once the shards have been asked, and confirmed while enough of them answered the last time.
	asked, confirmed bool
	// doubted is what Doubt reads, so that a lookup takes no lock.
	doubted atomic.Bool
	// started is closed once Run has read the placement for the first time.
	started chan struct{}
}

// NewWatcher starts from the configuration's placement.
func NewWatcher(db *DB, cfg *config.Config) *Watcher {
	w := &Watcher{db: db, config: cfg, changed: make(chan struct{}), started: make(chan struct{})}
	w.current.Store(FromFile(cfg))
	return w
}

// Placement never blocks.
func (w *Watcher) Placement() *Placement { return w.current.Load() }

// Doubt returns ErrUnconfirmed while no answer may rest on the placement.
func (w *Watcher) Doubt() error {
	if w.doubted.Load() {
		return ErrUnconfirmed
	}
	return nil
}

// Confirmed is Placement for a caller that acts on it. It waits for Run's first read, and fails as Doubt does.
func (w *Watcher) Confirmed(ctx context.Context) (*Placement, error) {
	select {
	case <-w.started:
		return w.Placement(), w.Doubt()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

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
	err := w.poll(ctx)
	if w.needsShards(false) {
		shards, _ := source.OpenAll(w.config) // without them there is only the control database
		defer shards.Close()
		w.askShards(ctx, shards)
	}
	return err
}

// poll reads the control database.
func (w *Watcher) poll(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	known := w.Placement().Epoch
	now, err := w.db.readSummary(ctx)
	if err == nil && (now.epoch > known || now.damaged) {
		var later *Placement
		later, err = w.db.PlacementAfter(ctx, known)
		w.update(later, false)
	}
	w.note(func() {
		w.trusted = err == nil && !now.isSuspect() && now.epoch >= known
		if err == nil {
			w.confirmed = w.confirmed && time.Since(w.polled) < longSilence
			w.polled, w.suspect = time.Now(), now.isSuspect()
		}
	})
	return err
}

func (w *Watcher) askShards(ctx context.Context, shards source.Shards) {
	answers := askWitnesses(ctx, shards, lastShardWait)
	latest, err := answers.placement()
	w.update(latest, false)
	w.note(func() { w.asked, w.confirmed = true, err == nil && answers.areEnough() })
}

// note changes what is known of the servers.
func (w *Watcher) note(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	w.doubted.Store(w.hasPlacement() && w.suspect && !w.confirmed)
}

func (w *Watcher) hasPlacement() bool { return w.Placement().Spec != nil || w.config.Placement != nil }

// needsShards tells whether to ask them. Asking again for those that were silent is left to the background.
func (w *Watcher) needsShards(inBackground bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.hasPlacement() && (!w.trusted || !w.asked || inBackground && !w.confirmed)
}

// Run keeps refreshing until the context ends.
func (w *Watcher) Run(ctx context.Context, log zerolog.Logger) {
	defer w.update(nil, true)
	_ = w.Refresh(ctx) // the next poll reports an outage
	close(w.started)
	var asking sync.WaitGroup
	defer asking.Wait()
	asking.Go(func() { w.followShards(ctx) })
	notified := make(chan struct{}, 1)
	// The listener's errors are dropped, since the polls report an outage.
	go retry.Supervise(ctx, func() error { return w.listen(ctx, notified) }, func(error) {})
	for down := false; ; {
		select {
		case <-notified:
		case <-time.After(retry.UntilNext(pollInterval)):
		case <-ctx.Done():
			return
		}
		err := w.poll(ctx)
		if err != nil && !down && ctx.Err() == nil {
			log.Warn().Err(err).Int64("epoch", w.Placement().Epoch).Msg("going on with the last known placement")
		}
		down = err != nil
	}
}

// followShards runs beside the polls, so that a silent shard does not delay the news of a cutover.
func (w *Watcher) followShards(ctx context.Context) {
	shards, _ := source.OpenAll(w.config) // as in Refresh
	defer shards.Close()
	for retry.Sleep(ctx, pollInterval) == nil {
		if w.needsShards(true) {
			w.askShards(ctx, shards)
		}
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
