package reshard

import (
	"context"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/replica"
)

// copiesInterval is how often a shard's copies of reference tables are checked for DDL.
const copiesInterval = 2 * time.Second

// alteredCopiesSQL lists the copies whose columns have changed since their digest was stored, or that have none.
const alteredCopiesSQL = `
SELECT name, now.digest, stored.digest IS NOT NULL
FROM unnest($1::text[], $2::text[]) copy(name, relation) LEFT JOIN {schema}.copy_definitions stored USING (name),
LATERAL (SELECT string_agg(concat_ws(':', attrelid, xmin), ' ' ORDER BY attnum) AS digest FROM pg_attribute
         WHERE attrelid = to_regclass(relation) AND attnum > 0) now
WHERE now.digest IS NOT NULL AND now.digest IS DISTINCT FROM stored.digest`

// followAlteredCopies has a shard's copy of a reference table backfilled after each migration of it. A conversion that
// has already run on the home shard would otherwise reach the copy's rows twice.
func (r *Resharder) followAlteredCopies(ctx context.Context, shard *source.Shard, tables []string) error {
	for ctx.Err() == nil {
		if err := r.refillAlteredCopies(ctx, shard, tables); pg.IgnoreMissing(err) != nil && ctx.Err() == nil {
			return fmt.Errorf("check the reference tables on %s for migrations: %w", shard.Name, err)
		}
		_ = retry.Sleep(ctx, retry.UntilNext(copiesInterval)) // it fails only if the loop is to end
	}
	return nil
}

func (r *Resharder) refillAlteredCopies(ctx context.Context, shard *source.Shard, tables []string) error {
	ctx, cancel := context.WithTimeout(ctx, shardTimeout)
	defer cancel()
	own := shard.Schema.On(shard)
	altered, err := pg.All[struct {
		Table, Digest string
		Known         bool
	}](ctx, own, alteredCopiesSQL, tables, lists.Map(tables, func(name string) string {
		return pg.Ident(r.Config.Tables[name].Schema, r.Config.Tables[name].Relation)
	}))
	for _, c := range altered {
		// A copy that is seen for the first time has its first load to come.
		if c.Known {
			scope := schema.Scope{Table: c.Table, Target: replica.ReferenceKind + "." + shard.Name}
			if _, err := r.Shards[r.Config.Tables[c.Table].Reference].RequestBackfills(ctx, scope); err != nil {
				return err
			}
		}
		err := pg.Exec(ctx, own, `INSERT INTO {schema}.copy_definitions VALUES ($1, $2)
			ON CONFLICT (name) DO UPDATE SET digest = excluded.digest`, c.Table, c.Digest)
		if err != nil {
			return err
		}
	}
	return err
}
