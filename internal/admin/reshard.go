package admin

import (
	"context"
	"errors"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/reshard"
)

// Resharder runs the reshard role and its commands.
func (p *Pipeline) Resharder() *reshard.Resharder {
	return &reshard.Resharder{Config: p.Config, Kafka: p.Kafka, Shards: p.Shards, Control: p.Control, Log: p.Log.With().Str("role", "reshard").Logger()}
}

// PlanMove is Resharder.Plan for keys as an operator typed them.
func (p *Pipeline) PlanMove(ctx context.Context, request reshard.Request) (plan *reshard.Plan, err error) {
	if len(request.Keys) > 0 {
		shard, err := p.ShardNamed(request.To)
		if err != nil {
			return nil, err
		}
		sharded, err := p.Resolve(Selection{Keys: request.Keys})
		if err != nil || len(sharded.Tables) == 0 {
			return nil, errors.Join(err, Usage("no table has a shard key"))
		}
		if request.Keys, err = p.CanonicalKeys(ctx, shard, sharded.Tables[0], request.Keys); err != nil {
			return nil, blame.On("shard "+shard.Name, err)
		}
	}
	plan, err = p.Resharder().Plan(ctx, request)
	return plan, err
}

// Adopt takes over a move that another tool has made, and returns when the new owners have published its rows.
func (p *Pipeline) Adopt(ctx context.Context, request reshard.Request, show func(*reshard.Status)) error {
	request.Adopt = true
	plan, err := p.PlanMove(ctx, request)
	if errors.Is(err, reshard.ErrUnplaced) && len(request.Keys) > 0 {
		// Without a placement a row belongs to the shard that published it last.
		if _, err := p.Backfill(ctx, Selection{Shards: []string{request.To}, Keys: request.Keys}); err != nil {
			return err
		}
		return p.Wait(ctx, nil)
	}
	if err != nil {
		return err
	}
	id, err := p.Resharder().Start(ctx, plan)
	if err != nil {
		return err
	}
	return p.Resharder().AwaitOrder(ctx, id, 1, reshard.Finish, show)
}
