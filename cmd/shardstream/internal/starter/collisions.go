package starter

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
)

// A row's identity is its shard key followed by its row key. Targets store rows by identity, so two shards' rows with
// the same one would replace each other.

// identityRows is how many identities are read from each end of a table on each shard.
const identityRows = 2500

// overlap is whether a table's identities can tell the rows of different shards apart.
type overlap int

const (
	// alone is for a table that has rows on one shard at most.
	alone overlap = iota
	distinct
	// doubtful is for a table that could not be read. It is also for one that has a tenant on two shards, and either
	// is too large to read or has row keys on two shards too, so that a collision is a matter of time.
	doubtful
	colliding
)

// overlapOf samples the identities that a table would have with a shard key, or with none if that is "".
//
// It reads both ends of each shard's copy, in key order. If two ranges of ids overlap, an end of one lies within the
// other, though perhaps in its middle. So a copy that was too large to read is also searched for the others' samples.
func (f *fleet) overlapOf(ctx context.Context, t *table, shardKey string) overlap {
	if len(t.copies) < 2 {
		return alone
	}
	columns := t.rowKey()
	if shardKey != "" {
		columns = slices.Concat([]string{shardKey}, lists.Filter(columns, func(name string) bool {
			return name != shardKey
		}))
	}
	large := make([]bool, len(f.shards))
	samples, err := askAll(ctx, f, func(ctx context.Context, shard int) ([][]string, error) {
		if t.on(shard) == nil {
			return nil, nil
		}
		sample, err := pg.Column[[]string](ctx, f.samples[shard], endsSQL(t, columns))
		large[shard] = len(sample) == 2*identityRows
		return lists.Filter(sample, func(identity []string) bool { return len(identity) > 0 }), err
	})
	splitTenant := shardKey != "" && onTwoShards(samples, 0, 1)
	switch {
	case err != nil:
		return doubtful
	case len(lists.Filter(samples, func(sample [][]string) bool { return len(sample) > 0 })) < 2:
		return alone
	case onTwoShards(samples, 0, len(columns)):
		return colliding
	}
	found, err := askAll(ctx, f, func(ctx context.Context, shard int) (bool, error) {
		if !large[shard] {
			return false, nil
		}
		return f.holdsAny(ctx, t, shard, columns, slices.Concat(slices.Concat(samples[:shard], samples[shard+1:])...))
	})
	switch {
	case slices.Contains(found, true):
		return colliding
	case err != nil || splitTenant && (slices.Contains(large, true) || onTwoShards(samples, 1, len(columns))):
		return doubtful
	}
	return distinct
}

// endsSQL selects the first and the last identities of a table. A row whose shard key is NULL is local and cannot
// collide, so it gets an empty identity.
func endsSQL(t *table, columns []string) string {
	texts := lists.Join(columns, ", ", func(name string) string { return pg.Ident(name) + "::text" })
	descending := lists.Join(t.rowKey(), ", ", func(name string) string { return pg.Ident(name) + " DESC" })
	end := func(order string) string {
		return fmt.Sprintf("(SELECT ARRAY[%s] FROM %s ORDER BY %s LIMIT %d)", texts, t.qualified(), order, identityRows)
	}
	return fmt.Sprintf("SELECT CASE WHEN id[1] IS NULL THEN '{}' ELSE id END FROM (%s UNION %s) r(id)",
		end(pg.Idents(t.rowKey())), end(descending))
}

// onTwoShards tells whether the parts from:to of any identity are in the samples of two shards.
func onTwoShards(samples [][][]string, from, to int) bool {
	holders := map[string]int{}
	for shard, sample := range samples {
		for _, identity := range sample {
			key := strings.Join(identity[from:to], "\x00")
			if holder, seen := holders[key]; seen && holder != shard {
				return true
			}
			holders[key] = shard
		}
	}
	return false
}

// holdsAny tells whether one shard's copy of a table has any of the identities. Given many, it tries an evenly spaced
// sample.
func (f *fleet) holdsAny(
	ctx context.Context, t *table, shard int, columns []string, identities [][]string,
) (bool, error) {
	step := 1 + len(identities)/(4*identityRows)
	var arrays, names, conditions []string
	var args []any
	for i, name := range columns {
		var values []string
		for row := 0; row < len(identities); row += step {
			values = append(values, identities[row][i])
		}
		c := t.on(shard).Column(name)
		args = append(args, values)
		arrays = append(arrays, fmt.Sprintf("$%d::text[]", i+1))
		names = append(names, fmt.Sprint("c", i))
		conditions = append(conditions, c.EqualsSQL("t."+pg.Ident(name), "u."+names[i]))
	}
	// The limit keeps the planner to the index, where a join might read the whole table.
	found, err := pg.Column[bool](ctx, f.samples[shard], fmt.Sprintf(
		`SELECT true FROM unnest(%s) u(%s), LATERAL (SELECT FROM %s t WHERE %s LIMIT 1) hit LIMIT 1`,
		strings.Join(arrays, ", "), strings.Join(names, ", "), t.qualified(),
		strings.Join(conditions, " AND ")), args...)
	return len(found) > 0, err
}
