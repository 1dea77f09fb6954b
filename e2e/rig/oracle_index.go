package rig

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
)

// The oracle compares targets with the shards by SQL of its own, and uses none of the product's code to do it.

func quoted(parts ...string) string { return pgx.Identifier(parts).Sanitize() }

// sources lists the shards that a table is captured from.
func (r *Rig) sources(cfg *config.Config, table string) []string {
	if reference := cfg.Tables[table].Reference; reference != "" {
		return []string{reference}
	}
	return cfg.ShardNames()
}

// RequireRight waits for the pipeline, and requires that every target equals the shards.
func (r *Rig) RequireRight() {
	r.T.Helper()
	r.Wait()
	cfg := r.Config()
	for _, index := range cfg.IndexNames() {
		r.RequireSameLines("index "+index, r.expectedEntries(cfg, index), r.IndexEntries(index))
	}
	if cfg.Search != nil {
		for table := range cfg.Search.Tables {
			r.requireSearchRight(cfg, table)
		}
	}
	if cfg.Analytics != nil {
		for table := range cfg.Analytics.Tables {
			r.requireAnalyticsRight(cfg, table)
		}
	}
}

// RequireSameLines compares two bags of lines, and shows a few of those that differ.
func (r *Rig) RequireSameLines(what string, expected, actual []string) {
	r.T.Helper()
	surplus := map[string]int{}
	for _, line := range actual {
		surplus[line]++
	}
	for _, line := range expected {
		surplus[line]--
	}
	var differences []string
	for line, count := range surplus {
		if count != 0 {
			differences = append(differences, fmt.Sprintf("%.300s: %+d", line, count))
		}
	}
	slices.Sort(differences)
	require.Zero(r.T, len(differences), "%s has %d rows for the shards' %d:\n%s", what, len(actual), len(expected),
		strings.Join(differences[:min(10, len(differences))], "\n"))
}

// expectedEntries gives a line for each row: its shard, stored key, primary key and included values.
func (r *Rig) expectedEntries(cfg *config.Config, name string) (lines []string) {
	r.T.Helper()
	index := cfg.GSI.Indexes[name]
	table := cfg.Tables[index.Table]
	var parts, present []string
	for _, column := range index.Columns {
		part := "format('%s', t." + quoted(column) + ")"
		for _, step := range [][2]string{{"trim", `btrim(%s, E' \t\r\n')`}, {"lower", "lower(%s)"}, {"nfc", "normalize(%s)"}} {
			if slices.Contains(index.Normalize, step[0]) {
				part = fmt.Sprintf(step[1], part)
			}
		}
		parts, present = append(parts, `regexp_replace(`+part+`, '([:\\])', '\\\1', 'g')`), append(present, "t."+quoted(column)+" IS NOT NULL")
	}
	for _, source := range r.sources(cfg, index.Table) {
		shard, relation := r.Shards[source], quoted(table.Schema, table.Relation)
		var primary []string
		for _, column := range Column[string](shard, `
			SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey) WHERE indrelid = $1::regclass AND indisprimary`, relation) {
			primary = append(primary, "'"+strings.ReplaceAll(column, "'", "''")+"', format('%s', t."+quoted(column)+")")
		}
		lines = append(lines, Column[string](shard, `
			SELECT concat_ws(' ', $1::text, CASE WHEN octet_length(convert_to(k, 'UTF8')) > 512 THEN '\#' || encode(sha256(convert_to(k, 'UTF8')), 'hex') ELSE k END,
			       jsonb_build_object(`+strings.Join(primary, ", ")+`),
			       (SELECT jsonb_object_agg(c, to_jsonb(t.*) ->> c) FROM unnest($2::text[]) c))
			FROM `+relation+` t, concat_ws(':', `+strings.Join(parts, ", ")+`) k WHERE `+strings.Join(present, " AND "), source, index.Include)...)
	}
	return lines
}

// IndexEntries reads the serving generation of an index from all stores, in the form of expectedEntries.
func (r *Rig) IndexEntries(index string) (lines []string) {
	r.T.Helper()
	for name := range r.Config().GSI.Stores {
		if table := r.EntriesTable(name, index); table != "" {
			lines = append(lines, Column[string](r.Stores[name], `
				SELECT concat_ws(' ', source, key, e -> 'key', (SELECT jsonb_object_agg(key, value) FROM jsonb_each_text(e -> 'include')))
				FROM `+table+`, LATERAL (SELECT ('{' || entry || '}')::jsonb AS e) parsed`)...)
		}
	}
	return lines
}

// EntriesTable names, in SQL, the table from which a store serves an index, or is empty.
func (r *Rig) EntriesTable(store, index string) string {
	r.T.Helper()
	schema := "shardstream__gsi_" + r.Name
	for _, nonce := range Column[string](r.Stores[store], `SELECT nonce FROM `+quoted(schema, "indexes")+`
		WHERE view ->> 'name' = $1 AND view ->> 'serving' = 'true' ORDER BY (view ->> 'generation')::int DESC`, index) {
		return quoted(schema, "entries_"+nonce)
	}
	return ""
}
