package lookup

import (
	"context"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/schema/placement"
)

const (
	// partialHistoryMaxAge is how long a history is used that the control database could not give in full.
	partialHistoryMaxAge = 5 * time.Second
	// clockSlack allows for a capture process whose clock is ahead of this one's.
	clockSlack = 2 * time.Second
)

// history is the record of past moves. Of a row that is not where the placement says, it tells whether a move may
// have left it there, or the application must have put it there.
type history struct {
	control.History
	// epoch is that of the placement which was known before the history was read.
	epoch int64
	// recorded is a time on this process's clock, no earlier than when that placement was recorded.
	recorded time.Time
	// ownerships has, unless the history is complete, what the shards say of themselves. A silent one is left out.
	ownerships control.Ownerships
}

// readHistory never fails. Without an answer, it assumes that any key may have moved to or from any shard.
func (f *Finder) readHistory(ctx context.Context, previous *history) (*history, error) {
	h := &history{epoch: f.placement.Placement().Epoch}
	limited, cancel := context.WithTimeout(ctx, ShardTimeout)
	defer cancel()
	h.History, _ = f.placement.History(limited) // the watcher reports an outage
	h.recorded = time.Now().Add(-h.Age)
	if previous != nil && previous.epoch == h.epoch && h.Age == 0 {
		h.recorded = previous.recorded
	}
	if h.Complete {
		return h, nil
	}
	limited, cancel = context.WithTimeout(ctx, ShardTimeout)
	defer cancel()
	h.ownerships, _ = control.AskShards(limited, f.Shards)
	return h, nil
}

// historyAt gives a history that covers an epoch. Only the first request to need it in that epoch waits.
func (f *Finder) historyAt(ctx context.Context, epoch int64) (_ *history, err error) {
	known := f.history.Latest()
	if known.Value == nil || known.Value.epoch < epoch {
		known, err = f.history.Since(ctx, time.Now())
	} else if !known.Value.Complete && time.Since(known.Asked) > partialHistoryMaxAge {
		f.history.Refresh()
	}
	return known.Value, err
}

// moved tells whether a move may have taken a key from a shard or brought it there.
func (h *history) moved(key, shard string) bool {
	if !h.Complete {
		ownership, answered := h.ownerships[shard]
		return !answered || ownership.Routing != nil // a shard has a routing only once it has been in a move
	}
	return slices.ContainsFunc(h.Moves, func(move *placement.Routes) bool { return isMoving(move, key, shard) })
}

// isMoving tells whether the routes' open move has the key, with the shard as its source or destination.
func isMoving(routes *placement.Routes, key, shard string) bool {
	unit, moving := routes.Unit(key)
	return moving && (unit.From == shard || unit.To == shard)
}
