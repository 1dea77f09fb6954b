package lookup

import (
	"context"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/fence"
)

// owners names the shards of one answer's rows.
//
// An entry records the shard that its row came from, and the row is usually still there. The exception is a row that
// a move has taken away: its entry names the old shard until the new one has published the row again.
// The placement alone cannot decide, since nothing makes an application put every row where the placement says.
type owners struct {
	*control.Placement
	finder *Finder
	search *search
}

func (f *Finder) owners(ctx context.Context, s *search) owners {
	if len(s.After) > 0 && f.placement.Placement().Move != nil {
		// The write may have followed a cutover that this process has yet to hear of.
		limited, cancel := context.WithTimeout(ctx, ShardTimeout)
		defer cancel()
		_, _ = f.placementRefresh.Since(limited, s.started) // on failure, the last known placement has to do
	}
	return owners{f.placement.Placement(), f, s}
}

// placed gives the shard that the placement has for a match. If it has none, that is the shard the match came from.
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

// shardOf gives the shard to read a match's row from. The match names the shard that it came from.
func (o owners) shardOf(ctx context.Context, m *Match, in *Result) (string, error) {
	owner := o.placed(m)
	switch {
	case owner == m.Shard, isMoving(o.Routes, m.ShardKey, m.Shard):
		return owner, nil
	case o.Epoch <= 1:
		return m.Shard, nil // there has been no move, as the first opens a later epoch
	}
	past, err := o.finder.historyAt(ctx, o.Epoch)
	if err != nil {
		return "", err
	}
	// A move closes only once its destinations have published the rows. So an index that is complete up to
	// a later time has the new shard in every moved entry.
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
	if isMoving(o.Routes, m.ShardKey, m.Shard) {
		return true, nil
	}
	// It may also be the work of a move that this process has yet to hear of.
	past, err := o.finder.history.Since(ctx, o.search.started)
	if err != nil || !past.Value.moved(m.ShardKey, m.Shard) {
		return false, err
	}
	// A move fences each table that it touches, so the rows of a table with no fence are the application's own.
	return fence.Covers(ctx, o.finder.Shards[m.Shard], shape.Shape)
}
