package reshard

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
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
	// Keys counts those that were met, which in large tables is a sample. Examples are some of them.
	Keys     int      `json:"keys"`
	Examples []string `json:"examples"`
	Rows     int64    `json:"rows"`
}

// survey estimates the rows that leave a shard, and finds those that the placement says are elsewhere.
func (c *course) survey(ctx context.Context, plan *Plan, shard *source.Shard) error {
	rowsByKey, err := sample(ctx, shard, c.tables[shard.Name].where(isFenceable))
	misplaced, example := 0, ""
	for key, rows := range rowsByKey {
		unit, moving := plan.placement.Unit(key)
		switch owned := plan.placement.Owns(shard.Name, []byte(key)); {
		case moving && owned:
			flow := plan.flow(unit.From, unit.To)
			flow.Keys, flow.Rows = flow.Keys+1, flow.Rows+int64(rows)
			flow.Examples = append(flow.Examples, key)
			slices.Sort(flow.Examples)
			flow.Examples = flow.Examples[:min(maxExamples, len(flow.Examples))]
		case !owned && (!moving || !plan.request.Adopt):
			misplaced, example = misplaced+1, max(example, key)
		}
	}
	if misplaced > 0 {
		plan.problem("shard %s has rows of %d keys that the placement puts elsewhere, such as %q, and the fence would refuse writes to them: "+
			"correct the placement, or delete the rows under the skip signal if they are left over", shard.Name, misplaced, example)
	}
	return err
}

func (p *Plan) flow(from, to string) *Flow {
	i, found := slices.BinarySearchFunc(p.Flows, []string{from, to}, func(f *Flow, ends []string) int { return slices.Compare([]string{f.From, f.To}, ends) })
	if !found {
		p.Flows = slices.Insert(p.Flows, i, &Flow{From: from, To: to})
	}
	return p.Flows[i]
}

func sample(ctx context.Context, shard *source.Shard, shapes []*source.Shape) (map[string]float64, error) {
	rowsByKey := map[string]float64{}
	for _, shape := range shapes {
		var leaves []uint32
		for _, leaf := range shape.Leaves {
			leaves = append(leaves, leaf.OID)
		}
		var pages float64
		err := shard.QueryRow(ctx, `SELECT coalesce(sum(pg_relation_size(leaf)), 0) / current_setting('block_size')::int FROM unnest($1::oid[]) leaf`, leaves).Scan(&pages)
		if err != nil {
			return nil, err
		}
		share := samplePages / max(samplePages, pages)
		rows, _ := shard.Query(ctx, fmt.Sprintf(
			`SELECT format('%%s', %s), count(*) FROM %s TABLESAMPLE SYSTEM ($1) WHERE %[1]s IS NOT NULL GROUP BY 1`,
			pg.Ident(shape.ShardKey), shape.Qualified()), 100*share)
		var key string
		var count int64
		_, err = pgx.ForEachRow(rows, []any{&key, &count}, func() error {
			rowsByKey[key] += float64(count) / share
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return rowsByKey, nil
}
