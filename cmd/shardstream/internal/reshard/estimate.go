package reshard

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
)

const (
	// samplePages is how much of a table is read: 32 MB. A smaller table is counted exactly.
	samplePages = 4096
	maxExamples = 10
)

// Flow is what goes from one shard to another.
type Flow struct {
	From string `json:"from"`
	To   string `json:"to"`
	// Keys counts the keys that were seen, which in a large table is only a sample. Examples lists some of them.
	Keys     int      `json:"keys"`
	Examples []string `json:"examples"`
	Rows     int64    `json:"rows"`
}

// estimate adds the rows that leave a shard to the plan's flows. It also finds rows whose keys the placement says are
// on another shard.
func (p planner) estimate(ctx context.Context, shard *source.Shard) error {
	rowsByKey, err := sample(ctx, shard, p.tables[shard.Name].where(fence.CanCover))
	misplaced, example := 0, ""
	for key, rows := range rowsByKey {
		unit, moving := p.placement.Unit(key)
		switch owned := p.placement.Owns(shard.Name, []byte(key)); {
		case moving && owned:
			flow := p.flow(unit.From, unit.To)
			flow.Keys, flow.Rows = flow.Keys+1, flow.Rows+int64(rows)
			flow.Examples = lists.Union(flow.Examples, []string{key})
			flow.Examples = flow.Examples[:min(maxExamples, len(flow.Examples))]
		case !owned && (!moving || !p.request.Adopt):
			misplaced, example = misplaced+1, max(example, key)
		}
	}
	if misplaced > 0 {
		p.problem("shard %s has rows of %d keys that the placement puts elsewhere, such as %q, "+
			"and the fence would refuse writes to them: "+
			"correct the placement, or delete the rows under the skip signal if they are left over", shard.Name,
			misplaced, example)
	}
	return err
}

func (p *Plan) flow(from, to string) *Flow {
	i, found := slices.BinarySearchFunc(p.Flows, []string{from, to}, func(f *Flow, ends []string) int {
		return slices.Compare([]string{f.From, f.To}, ends)
	})
	if !found {
		p.Flows = slices.Insert(p.Flows, i, &Flow{From: from, To: to})
	}
	return p.Flows[i]
}

// sample estimates how many rows each shard key has in the tables.
func sample(ctx context.Context, shard *source.Shard, shapes []*source.Shape) (map[string]float64, error) {
	rowsByKey := map[string]float64{}
	for _, shape := range shapes {
		pages, err := shard.Pages(ctx, shape)
		if err != nil {
			return nil, err
		}
		sizes, err := shard.SampleKeys(ctx, shape, samplePages/max(samplePages, pages))
		if err != nil {
			return nil, err
		}
		for _, size := range sizes {
			rowsByKey[size.Key] += size.Rows
		}
	}
	return rowsByKey, nil
}
