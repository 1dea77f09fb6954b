package ops

import (
	"cmp"
	"context"
	"errors"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/reshard"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/source"
)

// PlanMove is Resharder.Plan for keys as an operator typed them, such as 007 for 7.
func PlanMove(ctx context.Context, p *pipeline.Pipeline, request reshard.Request) (*reshard.Plan, error) {
	if len(request.Keys) > 0 {
		shard, err := p.ShardNamed(request.To)
		if err == nil {
			request.Keys, err = canonicalTenants(ctx, p, shard, request.Keys)
		}
		if err != nil {
			return nil, err
		}
	}
	return reshard.New(p).Plan(ctx, request)
}

// canonicalTenants is Pipeline.CanonicalKeys for keys that belong to no one table. It uses the type of the first shard
// key that it finds.
func canonicalTenants(ctx context.Context, p *pipeline.Pipeline, shard *source.Shard, keys []string) ([]string, error) {
	keyed, err := p.Resolve(ctx, pipeline.Selection{Keys: keys})
	if err != nil || len(keyed.Tables) == 0 {
		return nil, cmp.Or[error](err, blame.Usage("no table has a shard key"))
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

// Adopt records a move that another tool has made, and returns when the destination shards have published its rows.
func Adopt(ctx context.Context, p *pipeline.Pipeline, request reshard.Request, show func(*reshard.Status)) error {
	request.Adopt = true
	plan, err := PlanMove(ctx, p, request)
	if errors.Is(err, reshard.ErrUnplaced) && len(request.Keys) > 0 {
		// Without a placement a row belongs to the shard that published it last.
		moved := pipeline.Selection{Shards: []string{request.To}, Keys: request.Keys}
		if _, err := Backfill(ctx, p, moved); err != nil {
			return err
		}
		return p.Wait(ctx, nil, pipeline.Unreported)
	}
	if err != nil {
		return err
	}
	id, err := reshard.New(p).Start(ctx, plan)
	if err != nil {
		return err
	}
	return reshard.New(p).AwaitCommand(ctx, id, 1, reshard.Finish, show)
}
