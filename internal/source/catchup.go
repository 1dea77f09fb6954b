package source

import "context"

// HeartbeatWait is the first step of every wait for a target to catch up. It waits until the shard's capture has read
// the catalogue and sent a heartbeat, both after the first Check. Until then, a new table's rows are not in the stream,
// and the backfills that recent DDL calls for are not queued.
type HeartbeatWait struct {
	Shard *Shard
	// State is the shard's at the last Check.
	State State

	// goal is the beat to reach, and requested the one that capture was last woken for.
	goal, requested int64
}

// Check tells whether the wait is over, and wakes capture if it is not. A paused shard has nothing to wait for.
func (w *HeartbeatWait) Check(ctx context.Context) (done bool, err error) {
	if w.State, err = w.Shard.State(ctx); err != nil {
		return false, err
	}
	if w.goal == 0 {
		w.goal = w.State.Beat + 2 // the next heartbeat may have read the catalogue already
	}
	done = w.State.Paused || w.State.Beat >= w.goal
	if done || w.State.Beat+1 == w.requested {
		return done, nil
	}
	if err = w.Shard.Wake(ctx); err == nil {
		w.requested = w.State.Beat + 1
	}
	return false, err
}
