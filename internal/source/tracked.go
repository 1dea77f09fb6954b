package source

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// Tracked is a row of the shard's list of captured relations. Name is the tracked name: the one that the relation had
// when its capture started. It stays the same through a rename.
type Tracked struct {
	Name string `json:"name"`
	// Shape is the relation as capture last saw it, or nil if it has not yet.
	Shape   *Shape `json:"shape"`
	Problem string `json:"problem"`
}

// Track stores the shapes and problems of some relations, and forgets others. A relation that is stored with a nil
// shape is new to capture.
func (m Metadata) Track(ctx context.Context, relations []Tracked, forget []string) error {
	return pg.Exec(ctx, m.own, `
		WITH forgotten AS (DELETE FROM {schema}.tables WHERE name = ANY ($2))
		INSERT INTO {schema}.tables SELECT * FROM jsonb_to_recordset($1) given(name text, shape jsonb, problem text)
		ON CONFLICT (name) DO UPDATE SET shape = excluded.shape, problem = excluded.problem`,
		append([]Tracked{}, relations...), forget)
}

// TrackSQL is how setup hands relations over to capture. The list must not be empty.
func (s *Shard) TrackSQL(names []string) string {
	return s.Schema.SQL("INSERT INTO {schema}.tables (name) VALUES (") + pg.Literals(names, "), (") +
		") ON CONFLICT DO NOTHING"
}

// UntrackSQL is how setup takes relations away from capture. The list must not be empty.
func (s *Shard) UntrackSQL(names []string) string {
	return s.Schema.SQL("DELETE FROM {schema}.tables WHERE name IN (") + pg.Literals(names, ", ") + ")"
}

// tracked reads the tracked relations that may belong to the picked tables. Before setup there are none.
func (s *Shard) tracked(ctx context.Context, pick Pick) (map[string]Tracked, error) {
	names, suffixes := slices.Clone(pick.Tables), []string{}
	for _, table := range pick.Tables {
		_, relation, _ := config.ParseTableName(table) // it is canonical
		for _, tenant := range pick.Tenants {
			names = append(names, config.TableName(tenant, relation))
		}
		if len(pick.Tenants) == 0 {
			suffixes = append(suffixes, "."+table)
		}
	}
	rows, err := pg.All[Tracked](ctx, s.own, `
		SELECT name, shape, problem FROM {schema}.tables
		WHERE $1 OR name = ANY ($2)
		   OR EXISTS (SELECT FROM unnest($3::text[]) suffix WHERE right(name, length(suffix)) = suffix)`,
		len(pick.Tables) == 0, names, suffixes)
	tracked := make(map[string]Tracked, len(rows))
	for _, row := range rows {
		// A shape that was stored in format 1 of the schema has neither Name nor Kind.
		if shape := row.Shape; shape != nil && shape.Name == "" {
			shape.Name, shape.Kind = row.Name, schema.Sharded
			if shape.ShardKey == "" {
				shape.Kind = schema.Reference
			}
		}
		tracked[row.Name] = row
	}
	return tracked, pg.IgnoreMissing(err)
}

// TableOf names the captured table that a tracked name belongs to.
func TableOf(cfg *config.Config, tracked string) string {
	schema, relation, _ := config.ParseTableName(tracked) // it is canonical
	table, _ := cfg.TableAt(schema, relation)
	return table
}

// matchedTables names the captured table of each tracked relation that was not left out. A name can repeat.
func (s *Shard) matchedTables(ctx context.Context, cfg *config.Config) (tables []string, err error) {
	names, err := pg.Column[string](ctx, s.own, `SELECT name FROM {schema}.tables WHERE shape -> 'left_out' IS NULL`)
	for _, name := range names {
		if table := TableOf(cfg, name); s.Captures(cfg, table) {
			tables = append(tables, table)
		}
	}
	return tables, err
}

// Applied is what the last setup stored on a shard about the file.
type Applied struct {
	// Fingerprint is the file's TablesFingerprint. A process whose file has another one starts to capture no new table.
	Fingerprint string `json:"fingerprint"`
	// Approved lists, by table, the columns that may be published although their names are held back in other tables.
	Approved map[string][]string `json:"approved,omitempty"`
	// Skipped maps the OIDs of skipped tables to the names under which they were skipped. Capture keeps it up to date.
	Skipped map[uint32]string `json:"skipped,omitempty"`
}

func (s *Shard) applied(ctx context.Context) (applied Applied, err error) {
	applied, err = pg.Value[Applied](ctx, s.own, `SELECT applied FROM {schema}.applied`)
	return applied, pg.IgnoreNoRows(pg.IgnoreMissing(err))
}

// ApplySQL returns the SQL that replaces the stored Applied with the next, or "" if they are equal.
func (s *Shard) ApplySQL(stored, next Applied) string {
	before, _ := json.Marshal(stored) // strings and integers cannot fail
	after, _ := json.Marshal(next)
	if slices.Equal(before, after) {
		return ""
	}
	return s.Schema.SQL("DELETE FROM {schema}.applied;\nINSERT INTO {schema}.applied VALUES (") +
		pg.Literal(string(after)) + ")"
}
