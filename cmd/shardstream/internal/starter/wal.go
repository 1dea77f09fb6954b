package starter

import (
	"context"
	"fmt"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
)

// uncappedNotes says which shards setup will refuse, because their servers do not cap retained WAL.
func (f *fleet) uncappedNotes(ctx context.Context) ([]string, error) {
	servers, err := askAll(ctx, f, func(ctx context.Context, shard int) (source.RetainedWAL, error) {
		return f.shards[shard].RetainedWAL(ctx, f.cfg)
	})
	if err != nil {
		return nil, err
	}
	var names []string
	var failure error
	for shard, wal := range servers {
		if found := wal.Uncapped(f.cfg); len(found) > 0 {
			names, failure = append(names, shardName(shard)), found.Err()
		}
	}
	if failure == nil {
		return nil, nil
	}
	return []string{fmt.Sprintf("setup will refuse %s: %v", lists.Abridged(names), failure)}, nil
}
