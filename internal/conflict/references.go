package conflict

import (
	"context"
	"maps"
	"time"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
)

// WriteGrace is how long an application may take to write a row to every copy of a reference table.
const WriteGrace = 2 * time.Second

// findDiffering compares two copies of a reference table for the first time, and returns nil unless some rows differ.
// The known rows are compared even if the copies are only sampled.
func (f *Fleet) findDiffering(
	ctx context.Context, table string, captured, other *side, known []string,
) (*copies, error) {
	c, err := pairCopies(ctx, f.Config, table, captured, other)
	if c == nil {
		return nil, err
	}
	if err := c.compareSamples(ctx, known); err != nil || len(c.differing) == 0 {
		return nil, err
	}
	// A replicated copy that has not caught up with the captured one is lagging, which is no conflict.
	ctx, cancel := context.WithTimeout(ctx, WriteGrace)
	defer cancel()
	if entry, _ := f.Config.Table(table); entry.Replicate && !f.AwaitReplica(ctx, table, captured.shard, other.shard) {
		return nil, nil
	}
	return c, nil
}

// confirmCopies waits for WriteGrace and compares the differing rows again. It returns findings for those that have not
// changed in either copy. A row that has changed is still being written.
func confirmCopies(ctx context.Context, suspects []*copies) (stored []storedFinding, err error) {
	if len(suspects) == 0 {
		return nil, nil
	}
	if err := retry.Sleep(ctx, WriteGrace); err != nil {
		return nil, err
	}
	for _, c := range suspects {
		earlier := c.differing
		if err := c.compareRows(ctx, c.identities()); err != nil {
			return stored, err
		}
		maps.DeleteFunc(c.differing, func(identity string, sums rowSums) bool { return sums != earlier[identity] })
		if len(c.differing) > 0 {
			key := findingKey{c.relations[0].Name, DifferingCopy, c.sides[1].shard.Name}
			stored = append(stored, storedFinding{findingKey: key, More: c.sampled}.add(c.identities()))
		}
	}
	return stored, nil
}

// compareCopies compares each reference table that is captured from this shard with the peers' copies.
func (w *Worker) compareCopies(ctx context.Context) error {
	var tables []string
	for _, shape := range w.Stream.Shapes() {
		if shape.Kind == schema.Reference {
			tables = append(tables, shape.Name)
		}
	}
	r := w.newRound(tables, nil)
	var suspects []*copies
	for _, table := range tables {
		_, cause := r.askEach(ctx, table, w.reachablePeers(), func(theirs *side) error {
			mine, err := r.self(ctx)
			if err != nil {
				return err
			}
			// recheck looks after an existing finding. Other differing rows are found once its rows are fixed.
			if _, known := w.findings[findingKey{table, DifferingCopy, theirs.shard.Name}]; known {
				return nil
			}
			c, err := w.findDiffering(ctx, table, mine, theirs, nil)
			if c != nil {
				suspects = append(suspects, c)
			}
			return err
		})
		w.retryLater(ctx, cause)
	}
	stored, cause := confirmCopies(ctx, suspects)
	w.retryLater(ctx, cause)
	for _, confirmed := range stored {
		if err := w.save(ctx, confirmed); err != nil {
			return err
		}
	}
	return nil
}
