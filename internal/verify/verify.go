// Package verify compares targets with the shards while both keep changing.
//
// Both sides are summed into buckets, the rows of buckets that differ become suspects, and a suspect is
// a difference only if it still differs after the target has caught up, with no change to it in the log meanwhile.
package verify

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
)

// MaxDifferences is where the comparison of one view stops, to bound memory.
const MaxDifferences = 100_000

// Comparison is of one table with the views that are derived from it.
type Comparison struct {
	Config *config.Config
	Kafka  *broker.Client
	// Shards are those that the table is read from.
	Shards []*source.Shard
	Table  string
	// Keys narrows it to some shard keys, as Postgres prints them.
	Keys []string
	// Counts, if set, says whether a shard's rows with a shard key belong in the views.
	Counts func(shard string, key []byte) bool
	Views  []*View
	// RowsPerSecond caps the reading of each shard and view. 0 is no cap.
	RowsPerSecond int
	// CatchUp returns once the views have all that was committed before the call.
	CatchUp func(context.Context) error
	// Progress, if set, is called from several goroutines.
	Progress func(doing string, done float64)

	// Rows counts the table's rows in the first pass.
	Rows atomic.Int64
}

// View is one side of a comparison, and its outcome.
type View struct {
	Target, Name string
	Auditor      sink.Auditor

	Differences []*Difference
	// Truncated is set if there may be more than Differences.
	Truncated bool
	// Busy counts the rows that changed too often to be compared. Each change rewrites them in the target.
	Busy int
}

// Kind is how a row differs.
type Kind string

// A row is Missing from the view, Extra in it, or Changed.
const (
	Missing Kind = "missing"
	Extra   Kind = "extra"
	Changed Kind = "changed"
)

// Difference is a row that a view has wrong.
type Difference struct {
	Kind     Kind
	Identity string
	// Shard has the row, unless it is Extra.
	Shard string
	// Stored is what the view has.
	Stored []sink.Item

	// places are where the view has been seen to hold the row, or should.
	places []sink.Item
	// confirmed counts the rechecks in a row that found it wrong.
	confirmed int
}

// Compare fills in the outcome of each view. Views that are behind are judged rightly, but slowly.
func Compare(ctx context.Context, c *Comparison) error {
	differing, err := c.sum(ctx)
	if err != nil {
		return err
	}
	for slices.ContainsFunc(differing, func(b []uint32) bool { return len(b) > 0 }) {
		suspects, err := c.collect(ctx, differing)
		if err != nil {
			return err
		}
		confirmed, err := c.recheck(ctx, suspects)
		if err != nil {
			return err
		}
		for i, view := range c.Views {
			if view.Differences = append(view.Differences, confirmed[i]...); len(view.Differences) > MaxDifferences {
				view.Differences, view.Truncated, differing[i] = view.Differences[:MaxDifferences], true, nil
			}
		}
	}
	return nil
}

// Recheck keeps only the differences that still stand, as after a repair.
func Recheck(ctx context.Context, c *Comparison) error {
	suspects := make([][]*Difference, len(c.Views))
	for i, view := range c.Views {
		suspects[i] = view.Differences
	}
	confirmed, err := c.recheck(ctx, suspects)
	for i := 0; err == nil && i < len(c.Views); i++ {
		c.Views[i].Differences = confirmed[i]
	}
	return err
}

func (c *Comparison) report(doing string, done float64) {
	if c.Progress != nil {
		c.Progress(doing+" "+c.Table, done)
	}
}
