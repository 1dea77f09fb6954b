package verify

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

const (
	// A commit can reach the log a moment before queries see it, and DDL leaves no record, so once is not enough.
	confirmations = 2
	maxRounds     = 6
	fetchBatch    = 1000
)

// recheck gives, for each view, the suspects that are really wrong.
func (c *Comparison) recheck(ctx context.Context, suspects [][]*Difference) ([][]*Difference, error) {
	confirmed := make([][]*Difference, len(c.Views))
	for _, d := range slices.Concat(suspects...) {
		d.confirmed = 0
	}
	for round := 0; round < maxRounds && len(slices.Concat(suspects...)) > 0; round++ {
		c.report("rechecking", float64(round)/maxRounds)
		if err := c.round(ctx, suspects); err != nil {
			return nil, err
		}
		for i := range suspects {
			var open []*Difference
			for _, d := range suspects[i] {
				if d.confirmed == confirmations {
					confirmed[i] = append(confirmed[i], d)
				} else if d.Kind != "" {
					open = append(open, d)
				}
			}
			suspects[i] = open
		}
	}
	for i, view := range c.Views {
		view.Busy += len(suspects[i])
	}
	return confirmed, nil
}

// expectation is what one view should hold of one row.
type expectation struct {
	shard string
	item  sink.Item
}

// round reads the shards, lets the views catch up, and reads the views. A row with no record
// in the log from before the first to after the last must be alike in both.
func (c *Comparison) round(ctx context.Context, suspects [][]*Difference) error {
	identities := map[string]bool{}
	for _, d := range slices.Concat(suspects...) {
		identities[d.Identity] = false
	}
	before, err := c.Kafka.Spans(ctx, c.Kafka.Changes)
	if err != nil {
		return err
	}
	expected, err := c.readShards(ctx, slices.Collect(maps.Keys(identities)))
	if err != nil {
		return err
	}
	if err := c.CatchUp(ctx); err != nil {
		return err
	}
	for i, view := range c.Views {
		for batch := range slices.Chunk(suspects[i], fetchBatch) {
			if err := judge(ctx, view.Auditor, batch, expected[i]); err != nil {
				return blame.On(view.Target, err)
			}
		}
	}
	if err := c.markWritten(ctx, before, identities); err != nil {
		return err
	}
	for _, d := range slices.Concat(suspects...) {
		if d.confirmed++; d.Kind == "" || identities[d.Identity] {
			d.confirmed = 0
		}
	}
	return nil
}

func (c *Comparison) readShards(ctx context.Context, identities []string) ([]map[string]expectation, error) {
	expected := make([]map[string]expectation, len(c.Views))
	for i := range expected {
		expected[i] = map[string]expectation{}
	}
	for _, shard := range c.Shards {
		err := source.ErrShapeChanged
		for errors.Is(err, source.ErrShapeChanged) && ctx.Err() == nil {
			err = c.readShard(ctx, shard, identities, expected)
		}
		if err != nil {
			return nil, blame.On("shard "+shard.Name, err)
		}
	}
	return expected, nil
}

func (c *Comparison) readShard(ctx context.Context, shard *source.Shard, identities []string, expected []map[string]expectation) error {
	shape, table, err := c.shape(ctx, shard)
	if err != nil {
		return err
	}
	visit := func(tuple schema.Tuple) {
		if !c.counts(shard, table, tuple) {
			return
		}
		row := table.Row(tuple)
		for i, view := range c.Views {
			if item, held := view.Auditor.Expect(table, row); held {
				expected[i][item.Identity] = expectation{shard.Name, item}
			}
		}
	}
	for batches := slices.Collect(slices.Chunk(identities, fetchBatch)); len(batches) > 0; batches = batches[1:] {
		batch := batches[0]
		// An identity that was put in a view by hand need not be a value of the key's type. No shard has that row.
		switch err := shard.FetchRows(ctx, shape, table, batch, visit); {
		case pg.IsDataException(err) && len(batch) > 1:
			batches = append(batches, batch[:len(batch)/2], batch[len(batch)/2:])
		case err != nil && !pg.IsDataException(err):
			return err
		}
	}
	return nil
}

// judge sets each suspect's Kind, which is empty if the view has it right.
func judge(ctx context.Context, auditor sink.Auditor, suspects []*Difference, expected map[string]expectation) error {
	var places []sink.Item
	for _, d := range suspects {
		e, exists := expected[d.Identity]
		if exists && !slices.ContainsFunc(d.places, func(item sink.Item) bool { return item.Place == e.item.Place }) {
			d.places = append(d.places, e.item)
		}
		places = append(places, d.places...)
	}
	found, err := auditor.Fetch(ctx, places)
	if err != nil {
		return err
	}
	stored := map[string][]sink.Item{}
	for _, item := range found {
		if !slices.Contains(stored[item.Identity], item) {
			stored[item.Identity] = append(stored[item.Identity], item)
		}
	}
	for _, d := range suspects {
		e, exists := expected[d.Identity]
		switch d.Shard, d.Stored = e.shard, stored[d.Identity]; {
		case !exists && len(d.Stored) == 0, exists && len(d.Stored) == 1 && d.Stored[0].Digest == e.item.Digest:
			d.Kind = ""
		case !exists:
			d.Kind = Extra
		case len(d.Stored) == 0:
			d.Kind = Missing
		default:
			d.Kind = Changed
		}
	}
	return nil
}
