// Package ops holds the commands with which an operator acts on a running pipeline: backfill, rebuild, dead-letters,
// tail, the shard commands, and the part of the reshard commands that needs the rest of the pipeline.
// Most of them only record a request on a server, and then wait for `shardstream run` to carry it out.
//
// Each file is one command and stands alone. backfill.go is the simplest.
package ops

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// Queued is a backfill that a shard has accepted.
type Queued struct {
	Shard string `json:"shard"`
	Table string `json:"table"`
	ID    int64  `json:"id"`
}

// Backfill queues a backfill of each selected table on each selected shard that has it.
func Backfill(ctx context.Context, p *pipeline.Pipeline, s pipeline.Selection) ([]Queued, error) {
	s, err := p.Resolve(ctx, s)
	if err != nil {
		return nil, err
	}
	queued := []Queued{}
	for _, table := range s.Tables {
		for _, name := range source.ShardsOf(p.Config, table) {
			if !slices.Contains(s.Shards, name) {
				continue
			}
			id, err := p.QueueBackfill(ctx, p.Shards[name], schema.Scope{Table: table, Keys: s.Keys, Target: s.Target})
			if err != nil {
				return queued, blame.On("shard "+name, err)
			}
			queued = append(queued, Queued{name, table, id})
		}
	}
	return queued, nil
}
