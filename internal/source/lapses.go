package source

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
)

// Lapses is what has broken in the tables that were captured without a problem when capture last looked.
type Lapses struct {
	// Mendable is what capture or setup mends, and Denied what takes a grant or an ALTER by an operator.
	Mendable, Denied precondition.Failures
}

// lapse is how one relation differs from its stored shape.
type lapse struct {
	Name, Qualified string
	Unpublished     bool
	Narrowed        []member
	// Keyed lists the leaves that have lost REPLICA IDENTITY FULL.
	Keyed   []string
	Denials denials
}

var lapsesSQL = `
	SELECT * FROM (
		SELECT name, c.oid::regclass::text,
		       NOT EXISTS (SELECT FROM pg_publication_rel r WHERE r.oid = s.published) AS unpublished,
		       ` + narrowedSQL("$1", "c.oid || l.oids") + ` AS narrowed,
		       array(SELECT k.oid::regclass::text FROM pg_class k
		             WHERE k.oid = ANY (l.whole) AND relreplident <> 'f' ORDER BY 1) AS keyed,
		       ` + denialsSQL("c.oid", "l.oids") + ` AS denials
		FROM {schema}.tables, jsonb_to_record(shape) s(oid oid, published oid, leaves jsonb),
		     LATERAL (SELECT oid FROM pg_class WHERE oid = s.oid OFFSET 0) c,
		     LATERAL (SELECT array_agg(oid) AS oids, array_agg(oid) FILTER (WHERE replica_identity = 'FULL') AS whole
		              FROM jsonb_to_recordset(s.leaves) leaf(oid oid, replica_identity text)) l
		WHERE problem = '' AND s.published <> 0 OFFSET 0) lapse
	WHERE unpublished OR narrowed IS NOT NULL OR keyed <> '{}' OR denials IS NOT NULL ORDER BY name`

// Lapses compares the catalogue with the stored shapes. It needs no running capture, and costs far less than a Survey.
// Tenants' schemas tend to be alike, so each precondition is reported once for each table.
func (s *Shard) Lapses(ctx context.Context, cfg *config.Config, integrity *Integrity) (found Lapses, err error) {
	// The stored OIDs mean nothing during a pause, which may be for an upgrade, or until the rest has been mended.
	if !integrity.captured || integrity.paused || integrity.lossy {
		return found, nil
	}
	lapses, err := pg.All[lapse](ctx, s.own, lapsesSQL, s.Schema.Name)
	if err != nil {
		return found, fmt.Errorf("read the catalogue: %w", err)
	}
	reported := map[[2]string]bool{}
	report := func(to *precondition.Failures, name string, failures precondition.Failures) {
		for _, f := range failures {
			if key := [2]string{TableOf(cfg, name), f.Precondition.Name}; !reported[key] {
				reported[key], f.Cause = true, "table "+name+": "+f.Cause
				*to = append(*to, f)
			}
		}
	}
	for _, l := range lapses {
		if entry, _ := cfg.Table(TableOf(cfg, l.Name)); entry.ReplicaIdentity == config.KeyIdentity {
			l.Keyed = nil // the stored shape is from before the setting
		}
		report(&found.Mendable, l.Name, l.mendable())
		report(&found.Denied, l.Name, l.Denials.failures(l.Qualified))
	}
	untracked, err := s.untracked(ctx, cfg)
	for _, name := range untracked {
		report(&found.Mendable, name, precondition.Failures{Untracked})
	}
	return found, err
}

func (l lapse) mendable() (found precondition.Failures) {
	for _, m := range l.Narrowed {
		found.Add(precondition.TablePublished, true,
			"the publication has a row filter or a column list on "+m.Name+", so changes are lost", mendAndBackfill)
	}
	found.Add(precondition.TablePublished, l.Unpublished,
		"it was taken out of the publication, so changes may be lost", mendAndBackfill)
	for _, leaf := range l.Keyed {
		found.Add(precondition.TableIdentity, true, leaf+" has lost REPLICA IDENTITY FULL", mend)
	}
	return found
}

// Untracked is the problem of a table that the file names, and that is missing from the tracked ones although setup has
// run with this file. Capture does not simply take it up again: what was stored of its excluded columns is lost, and
// only setup checks those.
var Untracked = precondition.TableTracked.Failed("it is missing from the shard's list of captured tables",
	"%v", pg.ErrNotSetUp)

// ExpectsTracked tells whether every table that the file names should be tracked: no other file is known to be applied.
func (a Applied) ExpectsTracked(cfg *config.Config) bool {
	return a.Fingerprint == "" || a.Fingerprint == cfg.TablesFingerprint()
}

// untracked lists the tables that have the problem Untracked.
func (s *Shard) untracked(ctx context.Context, cfg *config.Config) ([]string, error) {
	applied, err := s.applied(ctx)
	if err != nil || !applied.ExpectsTracked(cfg) {
		return nil, err
	}
	named := slices.DeleteFunc(lists.Keys(cfg.Tables), func(name string) bool {
		return cfg.Tables[name].Schemas != "" || !s.Captures(cfg, name)
	})
	return pg.Column[string](ctx, s.own,
		`SELECT unnest($1::text[]) EXCEPT SELECT name FROM {schema}.tables ORDER BY 1`, named)
}
