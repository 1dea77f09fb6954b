// Package credit keeps backfills from getting far ahead of the targets that answer lookups.
//
// A target reads the log in order, so every backfill delays its heartbeats, even one that is for another target. A
// backfill therefore needs credit for each chunk before it reads it. The credit returns when the slowest target has
// consumed the chunk. How much may be in flight is a window, which follows the time that this took (window.go).
//
// Processes need not agree on anything. Each sees the delay that all of them cause together, and shrinks its own window
// until that is short enough.
package credit

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
)

// RowCost is what a row costs beside its bytes. Credit is counted in bytes.
const RowCost = 512

// Pool is the credit of all backfills in one process.
type Pool struct {
	// delay is how long a chunk should take to be consumed.
	delay time.Duration
	// patience is how long a target may stand still before backfills go on without it.
	patience time.Duration
	log      zerolog.Logger

	mu      sync.Mutex
	targets []*watched
	window  window
	chunks  []*Chunk
	// waiting is served in order, so that no shard starves.
	waiting []*Chunk
	// lastUsed is when a chunk was last asked for.
	lastUsed time.Time
}

// NewPool makes a pool for targets that must not fall maxLag behind. It works only while Run does.
func NewPool(targets []Target, maxLag time.Duration, log zerolog.Logger) *Pool {
	p := &Pool{delay: max(maxLag/5, leastDelay), patience: max(2*maxLag, leastPatience), log: log}
	for _, target := range targets {
		p.targets = append(p.targets, &watched{Target: target, wake: make(chan struct{}, 1)})
	}
	return p
}

// Account is one backfill's use of a Pool. It has a window of its own as well, because a backfill that the targets
// skip says nothing of how long they need for the next.
type Account struct {
	pool   *Pool
	source string
	window window
}

// Account opens an account for a backfill of a source.
func (p *Pool) Account(source string) *Account { return &Account{pool: p, source: source} }

// Chunk is credit that an account has taken. Follow it by Publish or Cancel.
type Chunk struct {
	// Size is what the chunk may cost.
	Size int

	account *Account
	granted chan struct{}
	// since is when it was granted, and then when it was published.
	since time.Time
	// ends is nil until it is published.
	ends []schema.Position
	// inPool and inAccount are what was in flight once it was published.
	inPool, inAccount int
}

// Take waits for credit for one chunk, up to a size. If the time passes first, it gives nil and the targets that it
// waited for.
func (a *Account) Take(ctx context.Context, most int, wait time.Duration) (_ *Chunk, awaited []string, err error) {
	p, c := a.pool, &Chunk{Size: most, account: a, granted: make(chan struct{})}
	p.update(func() {
		p.use()
		p.waiting = append(p.waiting, c)
	})
	select {
	case <-c.granted:
		return c, nil, nil
	case <-time.After(wait):
	case <-ctx.Done():
	}
	p.update(func() {
		if slices.Contains(p.waiting, c) {
			p.waiting = without(p.waiting, c)
			c, awaited = nil, p.awaited()
		}
	})
	if c != nil {
		return c, nil, nil
	}
	return nil, awaited, ctx.Err()
}

// Publish records what the chunk really cost, and the position of the source's last record in each partition.
func (c *Chunk) Publish(cost int, ends []schema.Position) {
	p := c.account.pool
	p.update(func() {
		c.Size, c.since, c.ends = cost, time.Now(), slices.Clone(ends)
		p.chunks = append(without(p.chunks, c), c)
		c.inPool, c.inAccount = p.sum(func(other *Chunk) bool { return other.ends != nil }, c.account)
	})
}

// Cancel returns the credit, unless the chunk has been published.
func (c *Chunk) Cancel() {
	p := c.account.pool
	p.update(func() {
		if c.ends == nil {
			p.chunks = without(p.chunks, c)
		}
	})
}

// Forget returns the credit of a source whose session has ended. Its last chunks may never reach Kafka.
func (p *Pool) Forget(source string) {
	p.update(func() {
		p.chunks = slices.DeleteFunc(p.chunks, func(c *Chunk) bool { return c.account.source == source })
	})
}

// update makes a change under the lock, and then hands out whatever credit is free.
func (p *Pool) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	counted := p.counted()
	p.chunks = slices.DeleteFunc(p.chunks, func(c *Chunk) bool { return p.settle(c, counted) })
	full := false
	p.waiting = slices.DeleteFunc(p.waiting, func(c *Chunk) bool {
		if len(counted) > 0 {
			ofPool, ofAccount := p.window.size(), c.account.window.size()
			size := min(c.Size, min(ofPool, ofAccount)/chunksInWindow)
			inPool, inAccount := p.sum(func(*Chunk) bool { return true }, c.account)
			if inAccount+size > ofAccount {
				return false
			}
			full = full || inPool+size > ofPool
			if full {
				return false
			}
			c.Size = size
		}
		c.since, p.chunks = time.Now(), append(p.chunks, c)
		close(c.granted)
		return true
	})
}

// settle tells whether a chunk's credit has returned, and adapts the windows if the targets have consumed it.
func (p *Pool) settle(c *Chunk, counted []*watched) bool {
	took := time.Since(c.since)
	switch {
	case c.ends == nil:
		return took > p.delay // a shard that is slow to read must not hold up the others
	case slices.ContainsFunc(counted, func(w *watched) bool { return w.lacks(c) }):
		return false
	case len(counted) > 0:
		p.window.adapt(c.inPool, took, p.delay)
		c.account.window.adapt(c.inAccount, took, p.delay)
	}
	return true
}

// sum adds up the sizes of some chunks, and of those among them that are an account's.
func (p *Pool) sum(counts func(*Chunk) bool, account *Account) (all, own int) {
	for _, c := range p.chunks {
		if !counts(c) {
			continue
		}
		all += c.Size
		if c.account == account {
			own += c.Size
		}
	}
	return all, own
}

// use has the targets watched. What was known of them before a time of no use may no longer be true.
func (p *Pool) use() {
	for _, w := range p.targets {
		if !p.inUse() {
			w.outdate()
		}
		retry.Wake(w.wake)
	}
	p.lastUsed = time.Now()
}

func (p *Pool) inUse() bool {
	return len(p.chunks)+len(p.waiting) > 0 || time.Since(p.lastUsed) < p.delay
}

// awaited names the targets that have yet to consume a chunk.
func (p *Pool) awaited() (names []string) {
	for _, w := range p.counted() {
		if slices.ContainsFunc(p.chunks, w.lacks) {
			names = append(names, w.Name)
		}
	}
	return names
}

func without(chunks []*Chunk, c *Chunk) []*Chunk {
	return slices.DeleteFunc(chunks, func(other *Chunk) bool { return other == c })
}
