package store

import (
	"context"
	"errors"
	"time"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/form"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/pg"
)

// hedgeDelay is how long a slow store is waited for, before the next is asked too.
const hedgeDelay = 100 * time.Millisecond

// Spell runs a function that reads a caller's values, first with no server. If a spelling needs one, any store will do,
// since every Postgres has the built-in types. So a lookup still asks no shard.
func Spell[T any](ctx context.Context, stores []*Store, read func(context.Context, pg.Querier) (T, error)) (T, error) {
	value, err := read(ctx, nil)
	if !errors.Is(err, form.ErrUnusual) {
		return value, err
	}
	type verdict struct {
		value T
		bad   error
	}
	v, err := parallel.Any(ctx, stores, hedgeDelay, func(ctx context.Context, s *Store) (verdict, error) {
		value, err := read(ctx, s.db)
		if _, bad := errors.AsType[index.BadValue](err); bad {
			return verdict{value, err}, nil
		}
		return verdict{value: value}, s.Blame(err)
	})
	return v.value, errors.Join(err, v.bad)
}
