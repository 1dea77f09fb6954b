package reshard

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// fingerprint stands for all of a shard's catalogue that the checks before a switch have read. The checks take too long
// to repeat while writers are paused, so a cutover only makes sure that the fingerprint is the one from before them.
//
// It does that after the replica has caught up, and needs no lock on the tables. DDL that commits later finds every row
// on both shards, and so is a migration after the cutover.
type fingerprint struct {
	sql string
	// tables are the sharded ones, and relations those with their partitions.
	tables, relations []uint32
	value             string
}

// fingerprintSQL knows other tables only by name and number of columns, so that truncating one holds up no cutover.
const fingerprintSQL = `
WITH class AS MATERIALIZED (
	SELECT xmin, oid, relname, relnamespace, relnatts, relkind FROM pg_class
	WHERE oid >= 16384 AND relkind IN ('r', 'p', 'S', 'c') AND relpersistence <> 't')
SELECT concat_ws(' ', count(*), sum(hashint8(xmin::text::bigint)),
	(SELECT sum(hashtext(concat_ws(' ', oid, relname, relnamespace, relnatts))) FROM class)%s)
FROM (
	SELECT xmin FROM class WHERE oid = ANY ($2)
	UNION ALL SELECT xmin FROM pg_attribute
		WHERE attrelid = ANY ($1 || array(SELECT oid FROM class WHERE relkind = 'c')) AND attnum > 0
	UNION ALL SELECT xmin FROM pg_attrdef WHERE adrelid = ANY ($1)
	UNION ALL SELECT xmin FROM pg_index WHERE indrelid = ANY ($2) AND (indisunique OR indisexclusion)
	UNION ALL SELECT xmin FROM pg_trigger WHERE tgrelid = ANY ($2)
	UNION ALL SELECT xmin FROM pg_inherits WHERE inhparent = ANY ($1) OR inhrelid = ANY ($2)
	UNION ALL SELECT xmin FROM pg_sequence WHERE seqrelid = ANY (array(SELECT oid FROM class WHERE relkind = 'S'))
	UNION ALL SELECT xmin FROM pg_enum) entries`

// takeFingerprints begins the checks before a switch. The caller must refresh the inventory afterwards.
func (c *coordinator) takeFingerprints(ctx context.Context) error {
	return c.eachShardBriefly(ctx, func(ctx context.Context, shard *source.Shard) error {
		ledgers, err := c.findLedgers(ctx, shard)
		if err != nil {
			return err
		}
		var versions string
		for _, l := range ledgers {
			versions += fmt.Sprintf(", (SELECT sum(hashtext(%s)) FROM %s)", l.Version, l.Table)
		}
		tables := c.tables[shard.Name]
		sharded := tables.where(isSharded)
		f := fingerprint{sql: fmt.Sprintf(fingerprintSQL, versions), tables: oidsOf(sharded)}
		f.relations = slices.Concat(f.tables, source.LeafOIDs(sharded...))
		f.value, err = pg.Value[string](ctx, shard, f.sql, f.tables, f.relations)
		tables.fingerprint = f
		return err
	})
}

// requireSameCatalogues compares both shards of a cutover with their fingerprints. Its error ends the step, and the
// next one checks everything again.
func (c *coordinator) requireSameCatalogues(ctx context.Context, t *transfer, closing, opening pg.Querier) error {
	var both errgroup.Group
	for shard, db := range map[string]pg.Querier{t.source.Name: closing, t.destination.Name: opening} {
		f := c.tables[shard].fingerprint
		both.Go(func() error {
			now, err := pg.Value[string](ctx, db, f.sql, f.tables, f.relations)
			if err == nil && now != f.value {
				return fmt.Errorf("the schema of %s has changed, so the move is checked again", shard)
			}
			return err
		})
	}
	return both.Wait()
}
