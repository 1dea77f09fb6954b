package conflict

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
)

// TablesToRepublish is called before a shard is removed. It returns the tables in which that shard may have been the
// last to publish a row that another shard also has, so that erasing its rows would remove that row from the targets.
// If the shard is nil or does not answer, that is every table.
func TablesToRepublish(ctx context.Context, cfg *config.Config, shard *source.Shard, tables []string) []string {
	if shard == nil {
		return tables
	}
	noted, err := column[string](ctx, shard, shard.Schema.SQL(`SELECT DISTINCT table_name FROM {schema}.notes`))
	if err != nil {
		return tables
	}
	leaving, err := describe(ctx, cfg, shard, source.Pick{})
	if err != nil {
		return tables
	}
	return lists.Filter(tables, func(table string) bool {
		has, err := leaving.hasRows(ctx, leaving.keyed(table))
		return has || err != nil || slices.Contains(noted, table)
	})
}

// RepublishOthers has the other shards publish some tables again, after a shard's rows were erased from the targets.
func RepublishOthers(
	ctx context.Context, cfg *config.Config, shards source.Shards, removed string, tables []string,
) error {
	if len(tables) == 0 {
		return nil
	}
	var failures []error
	for _, name := range without(cfg.ShardNames(), removed) {
		other, err := describe(ctx, cfg, shards[name], source.Pick{Tables: tables})
		for i := 0; err == nil && i < len(tables); i++ {
			err = other.republishEmptied(ctx, tables[i], nil, false)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf(
				"shard %s may hold rows that were erased with those of %s: %w; run this again once it answers",
				name, removed, err))
		}
	}
	return errors.Join(failures...)
}
