package source

import (
	"context"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/pg"
)

// skipped maps the OID of each skipped table to the name under which it was skipped. An entry lasts for as long as the
// file skips that name. So a table stays skipped when it is renamed, and a partition when it is detached.
func (v *Survey) skipped(all []listed) map[uint32]string {
	skipped, parents := map[uint32]string{}, make(map[uint32]uint32, len(all))
	for _, r := range all {
		parents[r.OID] = r.Parent
		if earlier := v.Applied.Skipped[r.OID]; earlier != "" && v.config.Skips(earlier) {
			skipped[r.OID] = earlier
		} else if _, captured := v.config.TableAt(r.Schema, r.Relation); !captured && v.config.Skips(r.name()) {
			skipped[r.OID] = r.name()
		}
	}
	for _, r := range all {
		for above := r.Parent; above != 0 && skipped[r.OID] == ""; above = parents[above] {
			if name := skipped[above]; name != "" {
				skipped[r.OID] = name
			}
		}
	}
	return skipped
}

// skippedByName returns the tables that the file skips by their exact names. Those that a pattern skips tend to be
// copies of ordinary tables, so their columns say nothing about what is secret.
func (v *Survey) skippedByName(all []listed) (oids []uint32) {
	names := v.config.SkippedNames()
	for _, r := range all {
		if r.Matchable && slices.Contains(names, v.Skipped[r.OID]) {
			oids = append(oids, r.OID)
		}
	}
	return oids
}

// RecordSkipped stores the survey's Skipped, unless the last setup applied a different file.
func (s *Shard) RecordSkipped(ctx context.Context, v *Survey) error {
	if !v.IsApplied() || maps.Equal(v.Skipped, v.Applied.Skipped) {
		return nil
	}
	return pg.Exec(ctx, s.own, `
		UPDATE {schema}.applied SET applied = jsonb_set(applied, '{skipped}', $1) WHERE applied ->> 'fingerprint' = $2`,
		v.Skipped, v.fingerprint)
}
