package admin

import (
	"cmp"
	"context"
	"errors"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/reshard"
	"github.com/shardstream/shardstream/internal/source"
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
		if request.Keys, err = p.canonicalTenants(ctx, shard, request.Keys); err != nil {
			return nil, err
		}
	}
	plan, err = p.Resharder().Plan(ctx, request)
	return plan, err
}

// canonicalTenants is CanonicalKeys by the first table of the shard that has a shard key.
func (p *Pipeline) canonicalTenants(ctx context.Context, shard *source.Shard, keys []string) ([]string, error) {
	keyed, err := p.Resolve(ctx, Selection{Keys: keys})
	if err != nil || len(keyed.Tables) == 0 {
		return nil, cmp.Or[error](err, Usage("no table has a shard key"))
	}
	catalogue, err := shard.Describe(ctx, p.Config, source.Pick{Tables: keyed.Tables, Tenants: keys})
	for _, table := range keyed.Tables {
		if len(catalogue[table]) > 0 && catalogue[table][0].ShardKey != "" {
			keys, err = p.CanonicalKeys(ctx, shard, table, keys)
			break
		}
	}
	return keys, blame.On("shard "+shard.Name, err)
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
