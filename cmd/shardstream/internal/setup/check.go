package setup

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
)

// Check is NewPlan, and also estimates the pipeline's cost to the shards, adds up what each server needs, and compares
// the shards' rows with each other. The conflicts that it finds are problems, but do not block setup.
func Check(ctx context.Context, p *pipeline.Pipeline) *Plan {
	plan := planner{Pipeline: p, checking: true}.plan(ctx)
	plan.addImpact(ctx)
	plan.checkIndexes(ctx, p.Config)
	plan.checkCapacity(ctx, p)
	planOf := func(shard string) *ServerPlan {
		return plan.Servers[slices.IndexFunc(plan.Servers, func(s *ServerPlan) bool {
			return s.Name == "shard "+shard
		})]
	}
	shards := lists.Filter(p.ShardList(), func(s *source.Shard) bool { return len(planOf(s.Name).blockers) == 0 })
	if len(shards) == 0 || len(p.Shards) == 1 {
		return plan
	}
	ctx, cancel := context.WithTimeout(ctx, planTimeout)
	defer cancel()
	findings, err := p.Fleet(p.Placement(ctx)).Check(ctx, shards)
	for _, finding := range findings {
		planOf(finding.Shard).problem("%s", finding)
	}
	if err != nil {
		planOf(shards[0].Name).warn("not all rows could be compared between shards: %v; try again", err)
	}
	return plan
}
