package pipeline

import (
	"context"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// QueueBackfill asks a shard for one backfill, and gives its number. Every command that backfills goes through here.
// The scope's keys may be in any form that Postgres accepts. They are ignored for a table that has no shard key.
func (p *Pipeline) QueueBackfill(ctx context.Context, shard *source.Shard, scope schema.Scope) (id int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	if scope.Keys, err = p.CanonicalKeys(ctx, shard, scope.Table, scope.Keys); err != nil {
		return 0, err
	}
	return shard.RequestBackfills(ctx, scope)
}

// CanonicalKeys rewrites shard keys as Postgres prints them, such as 7 for 007. Records and sweeps have them so.
func (p *Pipeline) CanonicalKeys(
	ctx context.Context, shard *source.Shard, table string, keys []string,
) ([]string, error) {
	if len(keys) == 0 || !p.CanSelect(table, keys) {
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
		return nil, blame.Usagef("--key takes values of %s.%s, which is %s: %v", table, key.Name, key.Cast, err)
	}
	return keys, err
}
