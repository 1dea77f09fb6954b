package conflict

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/postgres"
)

// writeGrace is how long an application may take to write a row to every copy of a reference table.
const writeGrace = 2 * time.Second

// suspectCopies gives the pair if any of its rows differ, or else nil. Known rows are compared even if it is sampled.
func suspectCopies(
	ctx context.Context, cfg *config.Config, table string, captured, other *side, known []string,
) (*copies, error) {
	c, err := pairCopies(ctx, cfg, table, captured, other)
	if c == nil {
		return nil, err
	}
	if err := c.compareSamples(ctx, known); err != nil || len(c.differing) == 0 {
		return nil, err
	}
	if c.replicated {
		// A replica that has not caught up with the first look is only lagging.
		if caughtUp, err := c.awaitReplica(ctx, cfg); err != nil || !caughtUp {
			return nil, err
		}
	}
	return c, nil
}

// awaitReplica tells whether the other copy's replica gets, within writeGrace, all that the captured one has now.
func (c *copies) awaitReplica(ctx context.Context, cfg *config.Config) (caughtUp bool, err error) {
	captured, other := c.sides[0].shard, c.sides[1].shard
	replica, err := postgres.Open(cfg, other, postgres.References(cfg, other.Name))
	if err != nil {
		return false, err
	}
	defer replica.Close()
	ctx, cancel := context.WithTimeout(ctx, writeGrace)
	defer cancel()
	// Any failure below means that the replica is not set up or not running, which is not for this package to report.
	views, err := replica.Views(ctx)
	if err != nil {
		return false, nil //nolint:nilerr // see above
	}
	state, err := captured.State(ctx)
	for err == nil {
		var standing sink.Standing
		standing, err = sink.ReadStanding(ctx, replica)
		if at := standing.Freshness(captured.Name); at.Era >= state.Era && at.Beat > state.Beat {
			return slices.ContainsFunc(views, func(view sink.View) bool {
				whole, _ := standing.Whole(view, captured.Name)
				return whole && view.Table == c.relations[0].Name
			}), nil
		}
		err = cmp.Or(err, retry.Sleep(ctx, writeGrace/20))
	}
	return false, nil
}

// confirmCopies waits for writeGrace, and gives records of the rows that then differ just as they did before.
func confirmCopies(ctx context.Context, suspects []*copies) (records []record, err error) {
	if len(suspects) == 0 {
		return nil, nil
	}
	if err := retry.Sleep(ctx, writeGrace); err != nil {
		return nil, err
	}
	for _, c := range suspects {
		earlier := c.differing
		if err := c.compareRows(ctx, c.identities()); err != nil {
			return records, err
		}
		maps.DeleteFunc(c.differing, func(identity string, sums rowSums) bool { return sums != earlier[identity] })
		if len(c.differing) > 0 {
			about := subject{c.relations[0].Name, DifferingCopy, c.sides[1].shard.Name}
			records = append(records, record{subject: about, More: c.sampled}.add(c.identities()))
		}
	}
	return records, nil
}

// compareCopies covers the reference tables that are captured from this shard.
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
		_, cause := r.askEach(ctx, table, w.peersUp(), func(theirs *side) error {
			mine, err := r.self(ctx)
			if err != nil {
				return err
			}
			// A finding that stands needs no confirming. Its rows are rechecked, and the rest is found once they are mended.
			if _, known := w.records[subject{table, DifferingCopy, theirs.shard.Name}]; known {
				return nil
			}
			c, err := suspectCopies(ctx, w.Config, table, mine, theirs, nil)
			if c != nil {
				suspects = append(suspects, c)
			}
			return err
		})
		w.retryLater(ctx, cause)
	}
	records, cause := confirmCopies(ctx, suspects)
	w.retryLater(ctx, cause)
	for _, confirmed := range records {
		if err := w.save(ctx, confirmed); err != nil {
			return err
		}
	}
	return nil
}
