package capture

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
)

const (
	minRepairPause = 250 * time.Millisecond
	maxRepairPause = 16 * time.Second
)

// repairer runs the repairs that the last survey called for. It has its own goroutine, because a repair can wait for a
// lock, and heartbeats must not. A repair that succeeds changes the catalogue, so the next refresh sees it.
type repairer struct {
	shard *source.Shard
	log   zerolog.Logger
	wake  chan struct{}

	mu      sync.Mutex
	pending []*pendingRepair
}

// pendingRepair is a repair with its backoff. Its fields belong to the repairer's mutex.
type pendingRepair struct {
	source.Repair
	pause time.Duration
	due   time.Time
	// tried is closed after the first attempt.
	tried chan struct{}
}

func newRepairer(r *Reader) *repairer {
	return &repairer{shard: r.Shard, log: r.Log, wake: make(chan struct{}, 1)}
}

// replace sets the repairs to make. One that was pending keeps its backoff. It returns the channel tried of each new
// repair that publishes a table.
func (r *repairer) replace(repairs []source.Repair) (publishing []<-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := make(map[string]*pendingRepair, len(r.pending))
	for _, p := range r.pending {
		known[p.Statements[0]] = p
	}
	r.pending = nil
	for _, repair := range repairs {
		p := known[repair.Statements[0]]
		if p == nil || p.Urgent != repair.Urgent {
			p = &pendingRepair{tried: make(chan struct{})}
			if repair.Publishes {
				publishing = append(publishing, p.tried)
			}
		}
		p.Repair = repair
		r.pending = append(r.pending, p)
	}
	retry.Wake(r.wake)
	return publishing
}

func (r *repairer) run(ctx context.Context) error {
	for ctx.Err() == nil {
		p, repair, later := r.next()
		if p != nil {
			if done := r.attempt(ctx, repair); done || ctx.Err() == nil {
				r.finish(p, done)
			}
			continue
		}
		select {
		case <-r.wake:
		case <-later:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// next returns a repair that is due: an urgent one, or else the one that has waited longest. If there is none, later
// says when there will be.
func (r *repairer) next() (p *pendingRepair, repair source.Repair, later <-chan time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.pending) == 0 {
		return nil, repair, nil
	}
	now := time.Now()
	p = slices.MinFunc(r.pending, func(a, b *pendingRepair) int { return a.due.Compare(b.due) })
	if p.due.After(now) {
		return nil, repair, time.After(p.due.Sub(now))
	}
	for _, other := range r.pending {
		if other.Urgent && !other.due.After(now) && (!p.Urgent || other.due.Before(p.due)) {
			p = other
		}
	}
	return p, p.Repair, nil
}

// finish drops a repair that is done, and otherwise doubles its pause, unless it is urgent.
func (r *repairer) finish(p *pendingRepair, done bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.pause == 0 {
		close(p.tried)
	}
	p.pause = min(max(minRepairPause, 2*p.pause), maxRepairPause)
	if p.Urgent {
		p.pause = minRepairPause
	}
	p.due = time.Now().Add(p.pause)
	if done {
		r.pending = slices.DeleteFunc(r.pending, func(other *pendingRepair) bool { return other == p })
	}
}

// attempt runs a repair once.
func (r *repairer) attempt(ctx context.Context, repair source.Repair) (done bool) {
	exec := func(sql string) error {
		return withQueryTimeout(ctx, func(ctx context.Context) error { return r.shard.ExecRepair(ctx, sql) })
	}
	for _, sql := range repair.Statements {
		err := exec(sql)
		if pg.Is(err, pg.LockNotAvailable) && repair.Fallback != "" {
			sql = repair.Fallback
			err = exec(sql)
		}
		switch {
		case ctx.Err() != nil:
			return false
		case err != nil && repair.Urgent:
			r.log.Error().Err(err).Str("statement", sql).Msg("the application's updates are failing; will try again")
			return false
		case err != nil:
			r.log.Warn().Err(err).Str("statement", sql).Msg("will try again")
			return false
		case repair.Urgent:
			r.log.Warn().Str("statement", sql).Msg("changed a table whose updates Postgres was refusing")
		}
	}
	return true
}
