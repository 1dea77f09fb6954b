package admin

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/pg"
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
func (p *Pipeline) Backfill(ctx context.Context, s Selection) ([]Queued, error) {
	s, err := p.Resolve(ctx, s)
	if err != nil {
		return nil, err
	}
	queued := []Queued{}
	for _, table := range s.Tables {
		for _, name := range source.Of(p.Config, table) {
			if !slices.Contains(s.Shards, name) {
				continue
			}
			id, err := p.queue(ctx, p.Shards[name], schema.Scope{Table: table, Keys: s.Keys, Target: s.Target})
			if err != nil {
				return queued, blame.On("shard "+name, err)
			}
			queued = append(queued, Queued{name, table, id})
		}
	}
	return queued, nil
}

func (p *Pipeline) queue(ctx context.Context, shard *source.Shard, scope schema.Scope) (id int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if scope.Keys, err = p.CanonicalKeys(ctx, shard, scope.Table, scope.Keys); err != nil {
		return 0, err
	}
	return shard.QueueBackfills(ctx, shard, scope)
}

// CanonicalKeys gives shard keys as Postgres prints them, which is how records and sweeps have them.
func (p *Pipeline) CanonicalKeys(ctx context.Context, shard *source.Shard, table string, keys []string) ([]string, error) {
	if entry, _ := p.Config.Table(table); len(keys) == 0 || !entry.Keyed() {
		return nil, nil
	}
	catalogue, err := shard.Describe(ctx, p.Config, source.Pick{Tables: []string{table}, Tenants: keys})
	if err != nil || len(catalogue[table]) == 0 {
		return keys, err
	}
	shape := catalogue[table][0]
	keys, err = shard.PrintKeys(ctx, shape, keys)
	if pg.IsDataException(err) {
		key := shape.Column(shape.ShardKey)
		return nil, Usage(fmt.Sprintf("--key takes values of %s.%s, which is %s: %v", table, key.Name, key.Cast, err))
	}
	return keys, err
}
