package source

import (
	"context"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// Keyed tells whether the relation's rows can have shard keys.
func (s *Shape) Keyed() bool { return s.Kind == schema.Sharded || s.Kind == schema.PerSchema }

// PrintKeys returns the shard keys as Postgres prints them for the key's type, such as 7 for 007. Records and sweeps
// compare keys in that form. It fails with a data exception if one is not a valid value of the type.
func (s *Shard) PrintKeys(ctx context.Context, shape *Shape, keys []string) ([]string, error) {
	key := shape.Column(shape.ShardKey)
	if key == nil {
		return keys, nil
	}
	return pg.Column[string](ctx, s.pool,
		`SELECT DISTINCT `+key.TextSQL(key.ValueSQL("k"))+` FROM unnest($1::text[]) k`, keys)
}
