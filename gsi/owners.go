package gsi

import (
	"context"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/fence"
)

// owners names the shards of one answer's rows.
//
// A row is on the shard that it came from, unless a move has taken its key from there and the index has yet to
// see the end of that move: it has moved rows under their old shard's name until they are published again.
// The placement alone cannot decide, since nothing makes an application put every row where the placement says.
type owners struct {
	*control.Placement
	finder *Finder
	search *search
}

func (f *Finder) owners(ctx context.Context, s *search) owners {
	if len(s.After) > 0 && f.placement.Placement().Move != nil {
		// The write may have followed a cutover that this process has yet to hear of.
		limited, cancel := context.WithTimeout(ctx, shardPatience)
		defer cancel()
		_, _ = f.refresh.since(limited, s.started) // the last known placement has to do
	}
	return owners{f.placement.Placement(), f, s}
}

// placed gives the shard that the placement has for a match, or else the one that it came from.
func (o owners) placed(m *Match) string {
	if !m.HasShardKey() {
		return m.Shard
	}
	place := o.ReadOwner
	if s := o.search; len(s.After) > 0 || s.Rows || s.Scatter {
		place = o.WriteOwner // during a move the read owner lags, and could lack the row
	}
	if owner, placed := place(m.ShardKey); placed {
		return owner
	}
	return m.Shard
}

// of gives the shard to read a match's row from. The match names the shard that it came from.
func (o owners) of(ctx context.Context, m *Match, in *Result) (string, error) {
	owner := o.placed(m)
	switch {
	case owner == m.Shard, moves(o.Routes, m.ShardKey, m.Shard):
		return owner, nil
	case o.Epoch <= 1:
		return m.Shard, nil // the first move opens a later epoch
	}
	past, err := o.finder.historyAt(ctx, o.Epoch)
	if err != nil {
		return "", err
	}
	// A move closes only once the new owners have published its rows.
	republished := len(in.Lagging) == 0 && in.AsOf.After(past.recorded.Add(clockSlack))
	if !republished && past.moved(m.ShardKey, m.Shard) {
		return owner, nil
	}
	return m.Shard, nil
}

// isCopy tells whether a row that was read on the match's shard is one that a move has made or left there.
func (o owners) isCopy(ctx context.Context, m *Match, shape *rowShape) (bool, error) {
	if o.placed(m) == m.Shard {
		return false, nil
	}
	if moves(o.Routes, m.ShardKey, m.Shard) {
		return true, nil
	}
	// It may also be the work of a move that this process has yet to hear of.
	past, err := o.finder.historySince(ctx, o.search.started)
	if err != nil || !past.moved(m.ShardKey, m.Shard) {
		return false, err
	}
	// A move fences each table that it touches.
	return fence.Covers(ctx, o.finder.shards[m.Shard].Shard, shape.Shape)
}
