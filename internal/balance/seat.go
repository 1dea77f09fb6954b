package balance

import (
	"sync"
	"time"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/retry"
)

const (
	// silenceLimit is how long a reader may go without an answer from its shard before the others watch the lock.
	silenceLimit = 5 * time.Second
	// pinTime is how long a shard stays with a reader that has refused to hand it over.
	pinTime = 30 * time.Second
	// A process whose sessions keep failing is given the shard again only after a penalty, which doubles with each
	// failure. A session that has lasted for provenAfter clears the count.
	leastPenalty, maxDoublings = 5 * time.Second, 7
	provenAfter                = time.Minute
)

// Advice is what a shard's reader should do.
type Advice struct {
	// Try says to take the shard's lock once it is free. Chosen is set if the plan names this process for that.
	Try, Chosen bool
	// Release says to hand the shard over.
	Release bool
	// ReadElsewhere is set if another process is known to read the shard.
	ReadElsewhere bool
}

// Seat connects the reader of one shard with its process's Balancer.
type Seat struct {
	// Changed gets a value when the Advice has changed.
	Changed chan struct{}

	balancer *Balancer
	mu       sync.Mutex
	advice   Advice
	state    control.ShardState
	// since is when the state began, and answered when the shard last answered its reader.
	since, answered             time.Time
	pinnedUntil, penalizedUntil time.Time
	failures                    int
}

// Advice is the latest.
func (s *Seat) Advice() Advice {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.advice
}

func (s *Seat) advise(advice Advice) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if advice != s.advice {
		s.advice = advice
		retry.Wake(s.Changed)
	}
}

// Set records what the reader does now: Standby, Waiting, Unable or Reading.
func (s *Seat) Set(state control.ShardState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.set(state)
}

func (s *Seat) set(state control.ShardState) {
	if state != s.state {
		s.state, s.since, s.answered = state, time.Now(), time.Now()
		s.advice.Release = false
		retry.Wake(s.balancer.changed)
	}
}

// IsUnable tells whether the reader has yet to reach the shard again after a failure, or has found it paused.
func (s *Seat) IsUnable() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state == control.Unable
}

// Answered records that the shard has answered its reader.
func (s *Seat) Answered() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answered = time.Now()
}

// Pin refuses a handover for now, so that the plan picks another shard.
func (s *Seat) Pin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pinnedUntil, s.advice.Release = time.Now().Add(pinTime), false
}

// SessionFailed records the failure of a session that had found the lock free. One alone costs the process nothing.
func (s *Seat) SessionFailed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == control.Reading && time.Since(s.since) > provenAfter {
		s.failures = 0
	}
	if s.failures > 0 {
		s.penalizedUntil = time.Now().Add(leastPenalty << min(s.failures-1, maxDoublings))
	}
	s.failures++
	s.set(control.Standby)
}

// report gives the state for the roster.
func (s *Seat) report(now time.Time) control.ShardState {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch reading := s.state == control.Reading; {
	case reading && now.Sub(s.answered) > silenceLimit:
		return control.Silent
	case reading && now.Before(s.pinnedUntil):
		return control.Pinned
	case !reading && now.Before(s.penalizedUntil):
		return control.Unable
	}
	return s.state
}
