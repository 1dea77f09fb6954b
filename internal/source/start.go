package source

import (
	"context"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
)

// CaptureStart says whether capture has started on all of a table's relations. A reader whose file is not the one that
// setup applied takes up no new relation. Its progress records pass that relation's writes, although they were not
// published.
type CaptureStart struct {
	// Pending is set while there is a relation that capture has yet to find.
	Pending bool
	// If Pending is not set, capture signalled the gap for each of the relations before the LSN Announced.
	Announced schema.LSN

	// relations is a digest of the relations that have the table's name. It includes the era, since a new era may reuse
	// LSNs.
	relations string
}

// CaptureStart finds out where capture stands with a table, and wakes it if a relation is pending. If the relations are
// the same as for the earlier answer, it returns that answer after one short query.
func (s *Shard) CaptureStart(
	ctx context.Context, cfg *config.Config, table string, earlier CaptureStart,
) (start CaptureStart, err error) {
	entry, _ := cfg.Table(table)
	err = s.pool.QueryRow(ctx, s.Schema.SQL(`
		SELECT concat_ws(' ', (SELECT era FROM {schema}.state), count(*), sum(hashtext(oid::text || ' ' || (
			SELECT nspname FROM pg_namespace n WHERE n.oid = relnamespace))))
		FROM pg_class WHERE relname = $1`), entry.Relation).Scan(&start.relations)
	if err != nil || start.relations == earlier.relations && !earlier.Pending {
		return earlier, err
	}
	listed, err := s.list(ctx, cfg, Pick{Tables: []string{table}}, nil)
	if err != nil {
		return start, err
	}
	var names []string
	for _, r := range listed {
		if name, captured := cfg.TableAt(r.Schema, r.Relation); captured && name == table && r.Matchable {
			names = append(names, r.name())
		}
	}
	err = s.own.QueryRow(ctx, `
		SELECT count(*) < $2, (pg_current_wal_insert_lsn() - '0/0')::bigint
		FROM {schema}.tables WHERE name = ANY ($1) AND shape IS NOT NULL`,
		names, len(names)).Scan(&start.Pending, &start.Announced)
	if err == nil && start.Pending {
		err = s.Wake(ctx)
	}
	return start, err
}
