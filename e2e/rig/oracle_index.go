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

// RequireRight waits for the pipeline, and requires that every target equals the shards.
func (r *Rig) RequireRight() {
	r.T.Helper()
	r.Wait()
	cfg := r.Config()
	tables := r.capturedTables(cfg)
	for name, index := range cfg.GSI.Indexes {
		r.RequireSameLines("index "+name, r.expectedEntries(index, tables[index.Table]), r.IndexEntries(name))
	}
	if cfg.Search != nil {
		r.requireSearchRight(cfg, tables)
	}
	if cfg.Analytics != nil {
		r.requireAnalyticsRight(cfg, tables)
	}
}

// RequireSameLines requires that two lists have the same lines, in any order, and shows a few of those that differ.
func (r *Rig) RequireSameLines(what string, expected, actual []string) {
	r.T.Helper()
	found := differences(expected, actual)
	if r.Excused != nil {
		found = slices.DeleteFunc(found, func(row string) bool { return r.Excused(what, row) })
	}
	require.Zero(r.T, len(found), "%s has %d rows for the shards' %d:\n%s", what, len(actual), len(expected),
		strings.Join(found[:min(10, len(found))], "\n"))
}

func differences(expected, actual []string) (found []string) {
	surplus := map[string]int{}
	for _, line := range actual {
		surplus[line]++
	}
	for _, line := range expected {
		surplus[line]--
	}
	for line, count := range surplus {
		if count != 0 {
			found = append(found, fmt.Sprintf("%.300s: %+d", line, count))
		}
	}
	slices.Sort(found)
	return found
}

// expectedEntries gives a line for each row: its shard, stored key, row key and included values.
func (r *Rig) expectedEntries(index config.Index, t table) (lines []string) {
	r.T.Helper()
	for _, p := range t.parts {
		var key, present, rowKey, included []string
		for _, name := range index.Columns {
			require.NotEmpty(r.T, p.find(name), "%s on %s lacks the indexed column %s", t.name, p.shard, name)
			value := "t." + quoted(p.find(name))
			key = append(key, keyPart(index, value))
			present = append(present, value+" IS NOT NULL")
		}
		for _, name := range p.Key {
			rowKey = append(rowKey, literal(name)+", format('%s', t."+quoted(name)+")")
		}
		for _, name := range index.Include {
			included = append(included, p.find(name))
		}
		lines = append(lines, Column[string](r.Shards[p.shard], `
			SELECT concat_ws(' ', $1::text,
			       CASE WHEN octet_length(bytes) > 512 THEN '\#' || encode(sha256(bytes), 'hex') ELSE stored END,
			       row_key, included)
			FROM (SELECT concat_ws(':', `+strings.Join(key, ", ")+`) AS stored,
			             jsonb_build_object(`+strings.Join(rowKey, ", ")+`) AS row_key,
			             (SELECT jsonb_object_agg(c.named, to_jsonb(t.*) ->> c.present)
			              FROM unnest($2::text[], $3::text[]) c(named, present)) AS included
			      FROM `+t.from(p)+` WHERE `+strings.Join(present, " AND ")+
			`) entries, convert_to(stored, 'UTF8') bytes`,
			p.shard, index.Include, included)...)
	}
	return lines
}

// keyPart is the SQL that normalises and escapes one value of an index's key.
func keyPart(index config.Index, value string) string {
	part := "format('%s', " + value + ")"
	for _, step := range [][2]string{
		{"trim", `btrim(%s, E' \t\r\n')`}, {"lower", "lower(%s)"}, {"nfc", "normalize(%s)"},
	} {
		if slices.Contains(index.Normalize, step[0]) {
			part = fmt.Sprintf(step[1], part)
		}
	}
	return `regexp_replace(` + part + `, '([:\\])', '\\\1', 'g')`
}

// IndexEntries reads the serving generation of an index from all stores, in the form of expectedEntries.
func (r *Rig) IndexEntries(index string) (lines []string) {
	r.T.Helper()
	for name := range r.Config().GSI.Stores {
		if table := r.EntriesTable(name, index); table != "" {
			lines = append(lines, Column[string](r.Stores[name], `
				SELECT concat_ws(' ', source, key, e -> 'key',
				       (SELECT jsonb_object_agg(key, value) FROM jsonb_each_text(e -> 'include')))
				FROM `+table+`, LATERAL (SELECT ('{' || entry || '}')::jsonb AS e) parsed WHERE key <> '\!'`)...)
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
