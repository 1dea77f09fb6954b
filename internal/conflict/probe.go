package conflict

import (
	"context"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

const probeBatch = 1000

// held returns, in order, those of the identities whose rows the shard has and owns. It omits the keys of an open move:
// the fence gives each of those a single writer, and the move publishes their rows itself.
func (s *side) held(ctx context.Context, table string, identities []string) (held []string, err error) {
	return s.heldOf(ctx, table, byKey(identities))
}

// heldOf is held for identities that are grouped by their shard keys.
func (s *side) heldOf(ctx context.Context, table string, groups map[string][]string) (held []string, err error) {
	if len(groups) == 0 {
		return nil, nil
	}
	var asked []string
	for _, shape := range s.keyed(table) {
		candidates, err := s.candidates(ctx, shape, groups)
		if err != nil {
			return nil, err
		}
		if len(candidates) == 0 {
			continue
		}
		asked = append(asked, candidates...)
		r, err := narrow(shape)
		if err != nil {
			return nil, err
		}
		if err := s.fetch(ctx, r, candidates, r.collector(&held)); err != nil {
			return nil, err
		}
	}
	// Values that are equal in Postgres and printed differently, such as 1.0 and 1.00, are different identities.
	return s.owned(ctx, intersect(lists.Union(held), asked))
}

// candidates drops the identities of tenants that have no rows in the relation, if one index lookup for each tenant can
// tell. In a healthy fleet that drops them all, which is much cheaper than looking up each row.
func (s *side) candidates(
	ctx context.Context, shape *source.Shape, groups map[string][]string,
) (candidates []string, err error) {
	if shape.Kind == schema.PerSchema {
		return groups[shape.Tenant()], nil
	}
	identities := 0
	for _, group := range groups {
		identities += len(group)
	}
	if !shape.KeyIndexed || 2*len(groups) > identities {
		return slices.Concat(slices.Collect(maps.Values(groups))...), nil
	}
	return selectByKey(ctx, groups, func(ctx context.Context, keys []string) ([]string, error) {
		return s.shard.PresentKeys(ctx, shape, keys)
	})
}

// selectByKey returns the identities of the shard keys that a query selects. It gives the query a batch at a time.
func selectByKey(
	ctx context.Context, groups map[string][]string, query func(ctx context.Context, keys []string) ([]string, error),
) (identities []string, err error) {
	err = inBatches(ctx, slices.Collect(maps.Keys(groups)), func(ctx context.Context, keys []string) error {
		selected, err := query(ctx, keys)
		for _, key := range selected {
			identities = append(identities, groups[key]...)
		}
		return err
	})
	return identities, err
}

// fetch visits the rows that have the identities, some of them perhaps twice.
func (s *side) fetch(ctx context.Context, r relation, identities []string, visit func(schema.Tuple)) error {
	return inBatches(ctx, identities, func(ctx context.Context, batch []string) error {
		return s.shard.FetchRows(ctx, r.Shape, r.table, batch, visit)
	})
}

// inBatches is pg.InBatches with a timeout for each batch. A value that this shard's column type rejects, as can happen
// during a migration, is skipped.
func inBatches(ctx context.Context, values []string, ask func(context.Context, []string) error) error {
	return pg.InBatches(values, probeBatch, func(batch []string) error {
		limited, cancel := context.WithTimeout(ctx, queryTimeout)
		defer cancel()
		return ask(limited, batch)
	})
}

// owned keeps the identities whose keys the fence gives to this shard, outside any move.
func (s *side) owned(ctx context.Context, identities []string) (owned []string, err error) {
	owned, err = selectByKey(ctx, byKey(identities), func(ctx context.Context, keys []string) ([]string, error) {
		return column[string](ctx, s.shard.Schema.On(s.shard), `
			SELECT key FROM unnest($1::text[]) key WHERE {schema}.owns(key) AND NOT {schema}.moving(key)`, keys)
	})
	if pg.Missing(err) && s.beforeSetup {
		return identities, nil
	}
	return lists.Union(owned), pg.IgnoreMissing(err)
}
