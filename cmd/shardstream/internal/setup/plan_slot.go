package setup

import (
	"context"

	"github.com/shardstream/shardstream/sink/managed"
)

// planSlot adds the step that creates the shard's slot, if it needs one. That step can wait for other transactions.
func (p planner) planSlot(plan *shardPlan) {
	if plan.createSlot == "" {
		return
	}
	create := managed.SQLStep(plan.shard, plan.createSlot)
	plan.Steps = append(plan.Steps, managed.Step{Text: create.Text, Run: func(ctx context.Context) error {
		return plan.shard.WatchSlotCreation(ctx, p.Log, func() error { return create.Run(ctx) })
	}})
}
