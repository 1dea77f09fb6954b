package managed

import (
	"context"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/sink"
)

// ReadCheckpoints reads and parses a target's checkpoints.
func ReadCheckpoints(ctx context.Context, target sink.Target) (checkpoint.Set, error) {
	stored, err := target.Checkpoints(ctx)
	if err != nil {
		return nil, err
	}
	set := checkpoint.Set{}
	for _, c := range stored {
		if err := set.Add(c.Partition, c.Ledger); err != nil {
			return nil, err
		}
	}
	return set, nil
}

// CheckRevisions gives sink.ErrFenced if another writer has stored a revision as high as one of this writer's next.
func CheckRevisions(stored, next []sink.Checkpoint) error {
	revisions := map[int]int64{}
	for _, c := range stored {
		revisions[c.Partition] = c.Revision
	}
	for _, c := range next {
		if revision, found := revisions[c.Partition]; found && c.Revision <= revision {
			return sink.ErrFenced
		}
	}
	return nil
}
