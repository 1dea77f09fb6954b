package reshard

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema/placement"
)

// checkDestination accepts a group, or a shard that may take keys.
func (r *Resharder) checkDestination(current *control.Placement, to string) error {
	groups := current.Spec.Groups
	if _, isGroup := groups[to]; isGroup {
		return nil
	}
	switch _, err := r.ShardNamed(to); {
	case len(groups) == 0:
		return err
	case err != nil:
		return blame.Usagef("%v, and the groups %s", err, strings.Join(lists.Keys(groups), ", "))
	case current.GroupOf(to) == "":
		return fmt.Errorf("shard %s is in no group, so this could take a key out of its own: first list the shard "+
			"under a group's dedicated, or add it to the group's rule, "+
			"with `shardstream reshard start --placement FILE`", to)
	}
	return nil
}

// checkCrossing refuses a move that takes a key to another group, unless the request names that group.
func checkCrossing(proposed *control.Placement, request Request) error {
	if _, named := proposed.Spec.Groups[request.To]; named {
		return nil
	}
	return proposed.Crossing()
}

// planWithoutMove is the plan for a request that takes no key to another shard. If it changes the groups, the new
// placement only has to be recorded.
func planWithoutMove(proposed *control.Placement, request Request) (*Plan, error) {
	if request.Spec == nil || request.Adopt || !proposed.Regroups() {
		return nil, errors.New("every key is already where this would put it")
	}
	final, err := control.Compile(placement.Routing{
		Epoch: proposed.Epoch, Shards: proposed.Move.Shards, Spec: &proposed.Move.Spec,
	})
	return &Plan{Flows: []*Flow{}, Problems: []string{}, Warnings: []string{}, placement: final}, err
}

// MovesKeys is false for a plan that only changes the groups. Record carries that out, in place of Start.
func (p *Plan) MovesKeys() bool { return p.placement.Move != nil }

// Record stores the placement of a plan that moves no key.
func (r *Resharder) Record(ctx context.Context, plan *Plan) error {
	return explainOvertaken(pg.Exec(ctx, r.Control.Pool, r.Control.RecordSQL(plan.placement.Routing, "groups")))
}
