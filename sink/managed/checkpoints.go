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

// ReadViews reads a target's views and its checkpoints, which then vouch for no view that is lost.
func ReadViews(ctx context.Context, target sink.Target) ([]sink.View, checkpoint.Set, error) {
	views, err := target.Views(ctx)
	if err != nil {
		return nil, nil, err
	}
	checkpoints, err := ReadCheckpoints(ctx, target)
	for _, view := range views {
		if view.Lost {
			checkpoints.Omit(view.ID())
		}
	}
	return views, checkpoints, err
}

// CheckRevisions gives sink.ErrFenced if another writer has stored a revision as high as one of this writer's next,
// or if the store has lost a checkpoint that one of them follows, as it has after a restore.
func CheckRevisions(stored, next []sink.Checkpoint) error {
	revisions := map[int]int64{}
	for _, c := range stored {
		revisions[c.Partition] = c.Revision
	}
	for _, c := range next {
		revision, found := revisions[c.Partition]
		if found && c.Revision <= revision || c.Follows && c.Revision != revision+1 {
			return sink.ErrFenced
		}
	}
	return nil
}
