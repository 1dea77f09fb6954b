package setup

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/lists"
)

// planFence plans the fence of a shard whose tables have been surveyed. It returns the statements that have to be in
// one transaction with the migrations, so that a running capture never finds the shard set up and not fenced. The
// triggers are left in plan.fence, since they can wait for locks and so come last.
func (p planner) planFence(ctx context.Context, plan *shardPlan, isNew bool) (withMigrations string, err error) {
	shard, goal := plan.shard, p.fenceGoal()
	if isNew {
		found, err := fence.InspectNew(ctx, shard, goal, slices.Collect(maps.Values(plan.survey.Shapes)))
		if err != nil {
			return "", err
		}
		moves, err := fence.InspectOtherMoves(ctx, shard)
		if err != nil {
			return "", err
		}
		plan.report((*ServerPlan).block, found, moves)
		if withMigrations, err = fence.ReclaimSQL(ctx, shard); err != nil {
			return "", err
		}
	}
	if plan.fence, err = fence.NewPlan(ctx, p.Config, shard, goal); err != nil {
		return "", err
	}
	plan.report(p.mendableSeverity(), plan.fence.Mendable)
	plan.report((*ServerPlan).problem, plan.fence.Lasting)
	return joinSQL(withMigrations, plan.fence.Functions), nil
}

// joinSQL makes one step of the statements that are not empty.
func joinSQL(statements ...string) string {
	return lists.Join(slices.DeleteFunc(statements, func(sql string) bool { return sql == "" }), ";\n",
		func(sql string) string { return strings.TrimSuffix(strings.TrimSpace(sql), ";") })
}
