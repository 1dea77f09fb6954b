package gsi

import (
	"context"

	"github.com/shardstream/shardstream/internal/control"
)

// owners places the shard keys of one answer.
type owners struct {
	*control.Placement
	// reference is set for a table that is the same on every shard.
	reference bool
	// writes is set for a request that has a token or reads rows. During a move the read owner lags, and could lack a match.
	writes bool
}

func (f *Finder) owners(ctx context.Context, s *search, d *definition) owners {
	if len(s.After) > 0 && f.placement.Placement().Move != nil {
		// The write may have followed a cutover that this process has yet to hear of.
		limited, cancel := context.WithTimeout(ctx, shardPatience)
		defer cancel()
		_, _ = f.refresh.since(limited, s.started) // the last known placement has to do
	}
	return owners{f.placement.Placement(), f.config.Tables[d.view.Table].Reference != "", len(s.After) > 0 || s.Rows || s.Scatter}
}

// of gives the shard to read a row from, given the one that it came from.
func (o owners) of(shardKey, source string) string {
	place := o.ReadOwner
	if o.writes {
		place = o.WriteOwner
	}
	if owner, placed := place(shardKey); placed && !o.reference {
		return owner
	}
	return source
}
