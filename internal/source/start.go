package source

import (
	"context"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
)

// CaptureStart says whether capture has taken up all of a table's relations. It finds a new one only at its next look
// at the catalogue, and until then the stream makes progress past that relation's writes without them.
type CaptureStart struct {
	// Pending is set while there is a relation that capture has yet to find.
	Pending bool
	// Announced is otherwise an LSN before which capture has told the targets of each.
	Announced schema.LSN

	// relations changes with the set of relations that have the table's name, and with the era, which may restart LSNs.
	relations string
}

// CaptureStart gives the earlier answer again if the relations are the same, which takes one short query to tell.
func (s *Shard) CaptureStart(ctx context.Context, cfg *config.Config, table string, earlier CaptureStart) (u CaptureStart, err error) {
	entry, _ := cfg.Table(table)
	err = s.own.QueryRow(ctx, `
		SELECT concat_ws(' ', (SELECT era FROM {schema}.state), count(*), sum(hashtext(oid::text || ' ' || (
			SELECT nspname FROM pg_namespace n WHERE n.oid = relnamespace))))
		FROM pg_class WHERE relname = $1`, entry.Relation).Scan(&u.relations)
	if err != nil || u.relations == earlier.relations && !earlier.Pending {
		return earlier, err
	}
	listed, err := s.list(ctx, cfg, Pick{Tables: []string{table}}, nil)
	if err != nil {
		return u, err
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
		names, len(names)).Scan(&u.Pending, &u.Announced)
	if err == nil && u.Pending {
		err = s.Wake(ctx)
	}
	return u, err
}
