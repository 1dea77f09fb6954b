package source

import (
	"context"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// Keyed tells whether the relation's rows can have shard keys.
func (s *Shape) Keyed() bool { return s.Kind == schema.Sharded || s.Kind == schema.PerSchema }

// PrintKeys gives a relation's shard keys as Postgres prints them, which is how records and sweeps have them.
// It fails with a data exception if one is no value of the column's type.
func (s *Shard) PrintKeys(ctx context.Context, shape *Shape, keys []string) ([]string, error) {
	key := shape.Column(shape.ShardKey)
	if key == nil {
		return keys, nil
	}
	return pg.Column[string](ctx, s.pool, `SELECT DISTINCT format('%s', k::`+key.Cast+`) FROM unnest($1::text[]) k`, keys)
}
