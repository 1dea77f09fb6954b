package gsi

import (
	"context"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

const (
	// guessLife is how long a history is used that the control database could not give in full.
	guessLife = 5 * time.Second
	// clockSlack allows for a capture process whose clock is ahead of this one's.
	clockSlack = 2 * time.Second
)

// history tells a row that a move has left behind from one that the application has put on the wrong shard.
type history struct {
	control.History
	// epoch is that of the placement which was known before it was read.
	epoch int64
	// recorded is no earlier than that placement, by this process's clock.
	recorded time.Time
	// unfenced has, unless the history is complete, the shards that say they have been in no move.
	unfenced map[string]bool
}

// readHistory never fails. Without an answer, any shard may have given any key up.
func (f *Finder) readHistory(ctx context.Context) (*history, error) {
	h := &history{epoch: f.placement.Placement().Epoch, unfenced: map[string]bool{}}
	limited, cancel := context.WithTimeout(ctx, shardPatience)
	defer cancel()
	h.History, _ = f.placement.History(limited) // the watcher reports an outage
	h.recorded = time.Now().Add(-h.Age)
	if known := f.history.latest.Load(); known != nil && known.value.epoch == h.epoch && h.Age == 0 {
		h.recorded = known.value.recorded
	}
	if h.Complete {
		return h, nil
	}
	shards := source.Shards{}
	for name, shard := range f.shards {
		shards[name] = shard.Shard
	}
	limited, cancel = context.WithTimeout(ctx, shardPatience)
	defer cancel()
	copies, _ := control.AskShards(limited, shards) // a silent shard is left out
	for name, ownership := range copies {
		h.unfenced[name] = ownership.Routing == nil
	}
	return h, nil
}

// historyAt gives a history that covers an epoch. Only the first request to need it in that epoch waits.
func (f *Finder) historyAt(ctx context.Context, epoch int64) (*history, error) {
	known := f.history.latest.Load()
	if known == nil || known.value.epoch < epoch {
		return f.historySince(ctx, time.Now())
	}
	if !known.value.Complete && time.Since(known.asked) > guessLife {
		f.history.start()
	}
	return known.value, nil
}

func (f *Finder) historySince(ctx context.Context, since time.Time) (*history, error) {
	read, err := f.history.since(ctx, since)
	if err != nil {
		return nil, err
	}
	return read.value, nil
}

// moved tells whether a move may have taken a key from a shard or brought it there.
func (h *history) moved(key, shard string) bool {
	if !h.Complete {
		return !h.unfenced[shard]
	}
	return slices.ContainsFunc(h.Moves, func(move *placement.Routes) bool { return moves(move, key, shard) })
}

// moves tells whether the routes' open move has the key, with the shard at either end.
func moves(routes *placement.Routes, key, shard string) bool {
	unit, moving := routes.Unit(key)
	return moving && (unit.From == shard || unit.To == shard)
}
