package store

import (
	"context"

	"github.com/shardstream/shardstream/internal/pg"
)

// Blocker returns a transaction on the store that the pipeline is waiting for, or nil.
func (s *Store) Blocker(ctx context.Context) (*pg.Blocker, error) {
	return pg.BlockerOfPipeline(ctx, s.db)
}
