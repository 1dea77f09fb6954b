package source

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
)

// Pick limits Describe to some tables. An empty field means all.
type Pick struct {
	Tables []string
	// Tenants narrows the tables that have a schema for each tenant.
	Tenants []string
}

// Catalogue has the relations of each captured table on one shard. A table usually has one. It has none if the shard
// lacks it, and if each tenant has a schema it has one for each, sorted by schema.
type Catalogue map[string][]*Shape

// Describe reads the present shapes of captured tables, with the restrictions that capture applies.
// It includes the shard's copies of other shards' reference tables, and needs no setup.
func (s *Shard) Describe(ctx context.Context, cfg *config.Config, pick Pick) (Catalogue, error) {
	survey, err := s.survey(ctx, cfg, pick)
	if err != nil {
		return nil, err
	}
	return survey.Catalogue(), nil
}

// Survey is the result of matching the file's entries with a shard's relations.
type Survey struct {
	// Shapes is keyed by tracked name (see Tracked). A table that the file names and the shard lacks has a shape with
	// OID 0.
	Shapes  map[string]*Shape
	Tracked map[string]Tracked
	Applied Applied
	// Skipped is what Applied.Skipped should be now.
	Skipped map[uint32]string

	config      *config.Config
	fingerprint string
	// siblings is by table.
	siblings map[string]*siblings
	// hidden has the shape of each table that the file skips by its exact name. See signatures.
	hidden []*Shape
	// resuming is set if the leaves have the identities that Shard.Withdraw left.
	resuming bool
}

// Survey reads every relation that is captured from the shard. Unlike Describe, it omits the copies of other shards'
// reference tables.
func (s *Shard) Survey(ctx context.Context, cfg *config.Config) (*Survey, error) {
	survey, err := s.survey(ctx, cfg, Pick{})
	if err == nil {
		maps.DeleteFunc(survey.Shapes, func(_ string, shape *Shape) bool { return !s.Captures(cfg, shape.Name) })
	}
	return survey, err
}

// IsApplied tells whether the file's tables are those that setup last applied.
func (v *Survey) IsApplied() bool { return v.Applied.Fingerprint == v.fingerprint }

// mayPublish tells whether capture may add a relation to the publication. Either setup has handed it over, or it is a
// discovered one and this process has the file that setup last applied.
func (v *Survey) mayPublish(name string) bool {
	return v.captureStarted(name) || v.Shapes[name].Discovered() && v.IsApplied()
}

// Catalogue groups the relations that exist by table.
func (v *Survey) Catalogue() Catalogue {
	catalogue := Catalogue{}
	for _, shape := range v.Shapes {
		if shape.OID != 0 {
			catalogue[shape.Name] = append(catalogue[shape.Name], shape)
		}
	}
	for _, shapes := range catalogue {
		slices.SortFunc(shapes, func(a, b *Shape) int { return strings.Compare(a.Schema, b.Schema) })
	}
	return catalogue
}

func (s *Shard) survey(ctx context.Context, cfg *config.Config, pick Pick) (v *Survey, err error) {
	v = &Survey{Shapes: map[string]*Shape{}, config: cfg, fingerprint: cfg.TablesFingerprint()}
	if v.Tracked, err = s.tracked(ctx, pick); err != nil {
		return nil, err
	}
	if v.Applied, err = s.applied(ctx); err != nil {
		return nil, err
	}
	listed, err := s.list(ctx, cfg, pick, v.Tracked)
	if err != nil {
		return nil, fmt.Errorf("read the catalogue: %w", explainName(err))
	}
	v.Skipped = v.skipped(listed)
	matched, oids := v.match(listed), v.skippedByName(listed)
	hidden := len(oids)
	for name, r := range matched {
		if len(pick.Tables) > 0 && !slices.Contains(pick.Tables, TableOf(cfg, name)) {
			delete(matched, name)
		} else {
			oids = append(oids, r.OID)
		}
	}
	inspected, err := s.inspect(ctx, oids)
	if err != nil {
		return nil, err
	}
	for _, oid := range oids[:hidden] {
		if shape := inspected[oid]; shape != nil {
			v.hidden = append(v.hidden, shape)
		}
	}
	for name, r := range matched {
		switch shape := inspected[r.OID]; {
		case shape == nil: // dropped between the two reads
		case shape.Schema != r.Schema || shape.Relation != r.Relation:
			// It was renamed between the two reads, so the match may be wrong. Start again.
			return s.survey(ctx, cfg, pick)
		default:
			v.Shapes[name] = shape
		}
	}
	for name, entry := range cfg.Tables {
		if v.Shapes[name] == nil && entry.Schemas == "" && len(pick.Tables) == 0 {
			v.Shapes[name] = &Shape{Schema: entry.Schema, Relation: entry.Relation, shard: s.Name}
		}
	}
	v.interpret()
	return v, nil
}

// listed is a row of pg_class.
type listed struct {
	OID              uint32
	Schema, Relation string
	// Matchable is false for relations that a pattern never matches, such as views, partitions and extensions' tables.
	Matchable bool
	// Parent is the table that it is a partition of, or 0.
	Parent uint32
}

func (r listed) name() string { return config.TableName(r.Schema, r.Relation) }

// list returns the relations that could be captured: those with a matching name, and tracked ones that were renamed.
func (s *Shard) list(ctx context.Context, cfg *config.Config, pick Pick, tracked map[string]Tracked) ([]listed, error) {
	const query = `
		SELECT c.oid, nspname::text, relname::text,
		       relkind IN ('r', 'p') AND NOT relispartition AND ` + ApplicationSchemaSQL + `
		       AND NOT EXISTS (SELECT FROM pg_depend
		                       WHERE objid = c.oid AND classid = c.tableoid AND deptype = 'e' OFFSET 0),
		       coalesce((SELECT inhparent FROM pg_inherits WHERE relispartition AND inhrelid = c.oid), 0)
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't'`
	tables := pick.Tables
	if len(tables) == 0 && cfg.HasPatterns() {
		return pg.All[listed](ctx, s.pool, query)
	} else if len(tables) == 0 {
		tables = cfg.TableNames()
	}
	var relations []string
	var oids []uint32
	schemas := slices.Clone(pick.Tenants)
	for _, table := range tables {
		entry, _ := cfg.Table(table)
		relations = append(relations, entry.Relation)
		if len(schemas) > 0 && entry.Schemas == "" {
			schemas = append(schemas, entry.Schema)
		}
	}
	for _, t := range tracked {
		if t.Shape != nil {
			oids = append(oids, t.Shape.OID)
		}
	}
	return pg.All[listed](ctx, s.pool, query+` AND (relname = ANY ($1::name[]) OR c.oid = ANY ($2))
		AND (coalesce(cardinality($3::name[]), 0) = 0 OR nspname = ANY ($3) OR c.oid = ANY ($2))`,
		relations, oids, schemas)
}

// match returns the relations to capture, by tracked name.
//
// If the file names a table and the table is renamed, it stays captured under the old name, so that its views keep
// working. That ends when another table takes the old name (an SQL view does not count), or when the file names or
// skips the new one.
func (v *Survey) match(all []listed) map[string]listed {
	cfg, matched, byOID := v.config, map[string]listed{}, make(map[uint32]listed, len(all))
	for _, r := range all {
		table, captured := cfg.TableAt(r.Schema, r.Relation)
		if entry, _ := cfg.Table(table); captured && (r.Matchable || !entry.Matched && entry.Schemas == "") {
			matched[r.name()] = r
		}
		byOID[r.OID] = r
	}
	for name, t := range v.Tracked {
		if matched[name].Matchable || t.Shape == nil || t.Shape.LeftOut || !cfg.Names(t.Shape.Name) {
			continue
		}
		r, exists := byOID[t.Shape.OID]
		table, _ := cfg.TableAt(r.Schema, r.Relation)
		_, tracked := v.Tracked[r.name()]
		spokenFor := tracked || cfg.Names(table) || cfg.Skips(r.name())
		if exists && r.Matchable && !spokenFor && (t.Shape.Tenant() == "" || t.Shape.Tenant() == r.Schema) {
			delete(matched, r.name())
			matched[name] = r
		}
	}
	return matched
}
