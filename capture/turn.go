package capture

import (
	"context"
	"errors"
	"time"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/telemetry"
)

const (
	// A process polls a shard's lock every chosenPoll if it is to be the next reader, and otherwise every standbyPoll.
	chosenPoll, standbyPoll = 200 * time.Millisecond, 500 * time.Millisecond
	// lookTimeout bounds one such poll, so that a process which is cut off from the shard soon says so.
	lookTimeout = 5 * time.Second
	// A shard is handed over only if its stream reaches the end of the WAL within catchUpLimit, and its slot retains at
	// most handoverWAL. The next walsender decodes all of that again before it sends anything.
	catchUpLimit = 3 * time.Second
	handoverWAL  = 1 << 30
)

var (
	errHandedOver = errors.New("the shard goes to another process")
	errLockTaken  = errors.New("another process has taken the shard's lock")
)

// awaitTurn waits until this process should read the shard, and the lock is free. It holds no walsender, and asks the
// shard nothing while the shard is another process's to read. It fails if the shard is not set up.
func (r *Reader) awaitTurn(ctx context.Context, pulse *telemetry.Pulse) error {
	w := lookout{Reader: r, drainedAt: -1}
	for {
		var again <-chan time.Time
		if advice := r.Seat.Advice(); advice.Try || r.Seat.IsUnable() {
			state, free, err := w.look(ctx)
			if err != nil {
				r.Seat.Set(control.Unable)
				return err
			}
			pulse.Beat()
			advice = r.Seat.Advice()
			if state == control.Waiting && !advice.Try {
				state = control.Standby
			}
			r.Seat.Set(state)
			if state == control.Waiting && free {
				return nil
			}
			again = time.After(standbyPoll)
			if advice.Chosen {
				again = time.After(chosenPoll)
			}
		} else {
			r.Seat.Set(control.Standby)
			pulse.Rest()
		}
		select {
		case <-again:
		case <-r.Seat.Changed:
		case <-ctx.Done():
			return ctx.Err()
		}
		pulse.Beat()
	}
}

// lookout polls a shard that this process does not read.
type lookout struct {
	*Reader
	reachedKafka bool
	// drainedAt is the shard's beat when Kafka last said that it had drained. Kafka is asked again once that changes.
	drainedAt int64
}

// look gives Waiting if this process could read the shard, and Unable if that is paused and drained. A paused shard
// whose WAL has not all been published still needs a session, to drain it.
func (w *lookout) look(ctx context.Context) (_ control.ShardState, free bool, err error) {
	if err := w.Kafka.SummarizeState(ctx); err != nil {
		return "", false, err
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	state, err := w.Shard.State(ctx)
	if err != nil {
		return "", false, err
	}
	if state.Paused && state.Beat != w.drainedAt {
		published, err := w.Kafka.ReadState(ctx)
		if err != nil {
			return "", false, err
		}
		if published.Sources[w.Shard.Name].Drained {
			w.drainedAt = state.Beat
		}
	}
	if state.Paused && state.Beat == w.drainedAt {
		if state.Error != "" {
			err = w.Shard.ReportError(ctx, "") // a drained shard has no progress to make
		}
		return control.Unable, false, err
	}
	free, err = w.Shard.IsReaderLockFree(ctx)
	if err == nil && !free && !w.reachedKafka {
		// The reader must not let go for a process that could not publish.
		_, err = w.Kafka.Spans(ctx, w.Kafka.State)
		w.reachedKafka = true
	}
	return control.Waiting, free, err
}

// handOver ends the session once another process is waiting to take the shard, and will have little to read again.
func (s *session) handOver(ctx context.Context) error {
	for {
		if s.Seat.Advice().Release {
			if !s.isCheapToHandOver(ctx) {
				s.Seat.Pin()
			} else if s.Seat.Advice().Release {
				return errHandedOver
			}
		}
		select {
		case <-s.Seat.Changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// isCheapToHandOver takes an error for a no. If it matters, the heartbeat meets it too.
func (s *session) isCheapToHandOver(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, catchUpLimit)
	defer cancel()
	slot, err := s.Shard.ReadSlot(ctx)
	return err == nil && slot.Retained <= handoverWAL && s.awaitStream(ctx) == nil
}
