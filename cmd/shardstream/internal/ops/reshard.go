package ops

import (
	"context"
	"errors"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/reshard"
	"github.com/shardstream/shardstream/schema/placement"
)

// PlanMove is Resharder.Plan for keys as an operator typed them, such as 007 for 7.
func PlanMove(ctx context.Context, p *pipeline.Pipeline, request reshard.Request) (_ *reshard.Plan, err error) {
	if request.Keys, err = p.KeyPrinter().Print(ctx, request.Keys, placement.Text); err != nil {
		return nil, err
	}
	return reshard.New(p).Plan(ctx, request)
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
