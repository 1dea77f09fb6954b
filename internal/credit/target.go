package credit

import (
	"context"
	"sync"
	"time"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
)

const (
	// A target is read every readInterval, or every idleInterval while backfills do not wait for it. Large checkpoints
	// are read less often, so that reading takes at most a fifth of the time.
	readInterval, idleInterval = 40 * time.Millisecond, 250 * time.Millisecond
	readTimeout                = 5 * time.Second
	// leastPatience outlasts the takeover of a dead consumer's partitions.
	leastPatience = 15 * time.Second
)

// Target is one whose lag matters.
type Target struct {
	Name string
	// Read gives its checkpoints, and tells whether anybody relies on it yet. It is called once at a time.
	Read func(context.Context) (checkpoints checkpoint.Set, serving bool, err error)
}

// watched is a Target with what was last read of it. The pool's lock guards it.
type watched struct {
	Target
	wake chan struct{}

	checkpoints checkpoint.Set
	serving     bool
	// outdated is set from a time of no use until the next attempt to read.
	outdated bool
	// advanced is when every partition was last found to be past marks, which then moved up. Heartbeats see to that.
	advanced time.Time
	marks    checkpoint.Set
	// stopped is set once it has not advanced within the pool's patience.
	stopped bool
}

// outdate also assumes that the target has begun to serve, as one that was last read during its first load soon does.
func (w *watched) outdate() { w.outdated, w.serving, w.advanced = true, true, time.Now() }

// counts tells whether backfills wait for the target. One that cannot be read is taken to be as it was last seen, and
// as serving if it has not been seen since a time of no use.
func (w *watched) counts() bool {
	return w.outdated || !w.stopped && w.serving
}

func (p *Pool) counted() []*watched { return lists.Filter(p.targets, (*watched).counts) }

// lacks tells whether a chunk has been published, and the target has yet to consume some of it.
func (w *watched) lacks(c *Chunk) bool {
	for partition, end := range c.ends {
		if end == (schema.Position{}) {
			continue
		}
		state := w.checkpoints[partition]
		if state == nil || state.Sources[c.account.source] == nil {
			return true
		}
		// Progress passes records that the target will never get, as when another reader had taken over the slot.
		at := state.Sources[c.account.source]
		if at.Highest.Compare(end) < 0 && (at.Highest.Era < end.Era || at.Through <= end.Commit) {
			return true
		}
	}
	return false
}

// note takes a reading.
func (w *watched) note(checkpoints checkpoint.Set, serving bool) {
	w.checkpoints, w.serving = checkpoints, serving
	for partition, mark := range w.marks {
		// A partition with no progress record is one that was added to the topic, and that the pipeline does not use.
		if now := checkpoints[partition]; now != nil && now.Partitions > 0 && now.Next == mark.Next {
			return
		}
	}
	w.marks, w.advanced, w.stopped = checkpoints, time.Now(), false
}

// Run reads the targets whenever the pool is in use, until the context ends.
func (p *Pool) Run(ctx context.Context) {
	var watching sync.WaitGroup
	for _, w := range p.targets {
		watching.Go(func() {
			for {
				select {
				case <-w.wake:
					p.watch(ctx, w)
				case <-ctx.Done():
					return
				}
			}
		})
	}
	watching.Wait()
}

func (p *Pool) watch(ctx context.Context, w *watched) {
	for inUse := true; inUse; {
		started := time.Now()
		limited, cancel := context.WithTimeout(ctx, readTimeout)
		checkpoints, serving, err := w.Read(limited)
		cancel()
		pause := min(max(readInterval, 4*time.Since(started)), p.delay/4)
		p.update(func() {
			if err == nil {
				w.note(checkpoints, serving)
			}
			w.outdated = false
			if w.counts() && time.Since(w.advanced) > p.patience {
				w.stopped = true
				p.log.Warn().Err(err).Str("target", w.Name).Stringer("for", p.patience).
					Msg("a target has made no progress; backfills go on without it until it does")
			}
			if !w.counts() || err != nil {
				pause = idleInterval
			}
			inUse = p.inUse()
		})
		if retry.Sleep(ctx, pause) != nil {
			return
		}
	}
}
