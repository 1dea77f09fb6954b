package balance

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/retry"
)

const (
	pollInterval = time.Second
	// After a change the roster is read every busyInterval for busyTime, since the other processes are about to answer.
	busyInterval, busyTime = 100 * time.Millisecond, 2 * time.Second
	// joinWait is how long a process that starts waits for the roster, before it tries every shard.
	joinWait = time.Second
	// neglectLimit is how long a shard may have no process that reads it or waits for it, before all try.
	neglectLimit = 3 * time.Second
)

// Balancer is one process's part in spreading the shards.
type Balancer struct {
	db    *control.DB
	log   zerolog.Logger
	id    string
	self  control.Member
	seats map[string]*Seat
	// changed gets a value when a seat's state has changed.
	changed chan struct{}
	// neglected has the time since which each shard has had no process that reads it or waits for it.
	neglected map[string]time.Time
	// follows is set while another member leads.
	follows atomic.Bool
}

// New returns a Balancer with a Seat for each shard of the configuration.
func New(db *control.DB, cfg *config.Config, log zerolog.Logger) *Balancer {
	host, _ := os.Hostname() // it only helps an operator to find the process
	b := &Balancer{
		db: db, log: log, id: rand.Text(), seats: map[string]*Seat{}, changed: make(chan struct{}, 1),
		self:      control.Member{Process: fmt.Sprint(host, ":", os.Getpid()), Config: cfg.Fingerprint()},
		neglected: map[string]time.Time{},
	}
	for shard := range cfg.Shards {
		b.seats[shard] = &Seat{Changed: make(chan struct{}, 1), balancer: b, state: control.Standby}
	}
	return b
}

// Seat is for the shard's reader.
func (b *Balancer) Seat(shard string) *Seat { return b.seats[shard] }

// Leads is true in one of the processes, for work that one is enough for. It is also true in any that is not in the
// roster.
func (b *Balancer) Leads() bool { return !b.follows.Load() }

// Run advises the seats until the context ends. A silent control database can delay its return by some seconds.
func (b *Balancer) Run(ctx context.Context) {
	alone := time.AfterFunc(joinWait, b.tryAll)
	defer alone.Stop()
	failing := false
	retry.Supervise(ctx, func() error {
		return b.follow(ctx, func() {
			alone.Stop()
			failing = false
		})
	}, func(err error) {
		if !failing {
			b.log.Warn().Err(err).Msg("cannot balance the shards with other processes; reading any that is free")
		}
		failing = true
		b.tryAll()
	})
}

func (b *Balancer) tryAll() {
	b.follows.Store(false)
	for _, seat := range b.seats {
		seat.advise(Advice{Try: true})
	}
}

// follow keeps this process in the roster until an error. It calls joined each time that it has read that.
func (b *Balancer) follow(ctx context.Context, joined func()) error {
	membership, err := b.db.Join(ctx, b.id)
	if err != nil {
		return err
	}
	defer membership.Release()
	var roster control.Roster
	var current plan
	var changedAt time.Time
	for {
		if err := b.report(membership, roster); err != nil {
			return err
		}
		changed := false
		if roster, changed, err = membership.Read(); err != nil {
			return err
		}
		joined()
		if changed {
			current, changedAt = newPlan(roster), time.Now()
			b.follows.Store(current.leader != "" && current.leader != b.id)
		}
		b.advise(roster, current)
		if err := b.rest(ctx, time.Since(changedAt) < busyTime); err != nil {
			return err
		}
	}
}

// rest waits for the next poll. That of an idle process falls on a whole second, when heartbeats wake it anyway.
func (b *Balancer) rest(ctx context.Context, busy bool) error {
	if busy {
		return retry.Sleep(ctx, busyInterval)
	}
	select {
	case <-b.changed:
	case <-time.After(retry.UntilNext(pollInterval)):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// report writes the seats' states, unless the roster has them. A restored control database may have lost them.
func (b *Balancer) report(membership *control.Membership, roster control.Roster) error {
	now := time.Now()
	b.self.Shards = make(map[string]control.ShardState, len(b.seats))
	for shard, seat := range b.seats {
		b.self.Shards[shard] = seat.report(now)
	}
	if maps.Equal(b.self.Shards, roster.Members[b.id].Shards) {
		return nil
	}
	return membership.Write(b.self)
}

func (b *Balancer) advise(roster control.Roster, p plan) {
	for shard, seat := range b.seats {
		reader, owner := p.reader[shard], p.owner[shard]
		silent := roster.Members[reader].Shards[shard] == control.Silent
		if reader != "" || roster.Members[owner].Shards[shard] == control.Waiting {
			delete(b.neglected, shard)
		} else if b.neglected[shard].IsZero() {
			b.neglected[shard] = time.Now()
		}
		since, neglected := b.neglected[shard]
		seat.advise(Advice{
			Try:    owner == b.id || owner == "" || silent || neglected && time.Since(since) > neglectLimit,
			Chosen: owner == b.id, Release: reader == b.id && p.release[shard],
			ReadElsewhere: reader != "" && reader != b.id && !silent,
		})
	}
}
