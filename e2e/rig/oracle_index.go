package rig

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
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
		for _, of := range index.Parts() {
			expected := r.expectedEntries(index, of, tables[of.Table])
			r.RequireSameLines("index "+name, expected, r.partEntries(name, of.Table))
		}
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

// expectedEntries gives a line for each entry of one table: its shard, stored key, row key and included values.
func (r *Rig) expectedEntries(index config.Index, of config.IndexPart, t table) (lines []string) {
	r.T.Helper()
	t.where = of.Where
	for _, p := range t.parts {
		var values, key, present, rowKey, included []string
		for n, c := range of.Columns {
			require.NotEmpty(r.T, p.find(c.Column), "%s on %s lacks the indexed column %s", t.name, p.shard, c)
			value := fmt.Sprintf("v%d.v", n)
			values = append(values, fmt.Sprintf("LATERAL (SELECT %s) v%d(v)", p.keyValueSQL(c), n))
			key = append(key, keyPart(index, p.typeOf(c.Column), value))
			present = append(present, "num_nulls("+value+") = 0")
		}
		for _, name := range p.Key {
			rowKey = append(rowKey, literal(name)+", format('%s', t."+quoted(name)+")")
		}
		for _, name := range of.Include {
			included = append(included, p.find(name))
		}
		lines = append(lines, Column[string](r.Shards[p.shard], `
			SELECT concat_ws(' ', $1::text,
			       CASE WHEN octet_length(bytes) > 512 THEN '\#' || encode(sha256(bytes), 'hex') ELSE stored END,
			       row_key, included)
			FROM (SELECT DISTINCT concat_ws(':', `+strings.Join(key, ", ")+`) COLLATE "C" AS stored,
			             jsonb_build_object(`+strings.Join(rowKey, ", ")+`) AS row_key,
			             (SELECT jsonb_object_agg(c.named, to_jsonb(t.*) ->> c.present)
			              FROM unnest($2::text[], $3::text[]) c(named, present)) AS included, `+t.tenantSQL(p)+`
			      FROM `+t.from(p)+`, `+strings.Join(values, ", ")+` WHERE `+strings.Join(present, " AND ")+
			`) entries, convert_to(stored, 'UTF8') bytes`,
			p.shard, of.Include, included)...)
	}
	return lines
}

// tenantSQL tells apart the rows that have the same row key.
func (t table) tenantSQL(p part) string {
	if name := p.find(t.ShardKey); name != "" {
		return "format('%s', t." + quoted(name) + ")"
	}
	return "0"
}

func (p part) typeOf(name string) string {
	return p.Columns[slices.IndexFunc(p.Columns, func(c column) bool { return c.Name == p.find(name) })].Type
}

// keyValueSQL selects a value of a key from the row t, or one for each element.
func (p part) keyValueSQL(c config.KeyColumn) string {
	value, path := "t."+quoted(p.find(c.Column)), "ARRAY["+lists.Join(c.Path, ", ", literal)+"]::text[]"
	switch {
	case c.IsWhole():
		return value
	case !c.Each:
		return value + " #>> " + path
	case isJSON(p.typeOf(c.Column)):
		return "jsonb_path_query(" + value + " #> " + path + ", 'lax $[*]') #>> '{}'"
	}
	return "unnest(" + value + ")"
}

// keyPart is the SQL that normalises and escapes one value of an index's key. Of the types whose equal values print
// differently, it knows the three most common.
func keyPart(index config.Index, typ, value string) string {
	part := "format('%s', " + value + ")"
	for _, step := range [][2]string{
		{"citext", `regexp_replace(lower(%s), '(?<=[{,])null(?=[,}])', 'NULL', 'g')`}, {"bpchar", "rtrim(%s)"},
		{"numeric", `regexp_replace(%s, '(\.\d*[1-9])0+\M|\.0+\M', '\1', 'g')`},
		{"trim", `btrim(%s, E' \t\r\n')`}, {"lower", "lower(%s)"}, {"nfc", "normalize(%s)"},
		{"digits", `regexp_replace(%s, '\D', '', 'g')`},
	} {
		if typ == step[0] || slices.Contains(index.Normalize, step[0]) {
			part = fmt.Sprintf(step[1], part)
		}
	}
	return `regexp_replace(` + part + `, '([:\\])', '\\\1', 'g')`
}

// IndexEntries reads the serving generation of an index on one table from all stores, in the form of expectedEntries.
func (r *Rig) IndexEntries(index string) (lines []string) {
	r.T.Helper()
	return r.partEntries(index, "")
}

// partEntries leaves out the sort keys.
func (r *Rig) partEntries(index, table string) (lines []string) {
	r.T.Helper()
	for name := range r.Config().GSI.Stores {
		if entries := r.PartTable(name, index, table); entries != "" {
			lines = append(lines, Column[string](r.Stores[name], `
				SELECT concat_ws(' ', source, substring(key, '^(?:[^\\]|\\[^=])*'), e -> 'key',
				       (SELECT jsonb_object_agg(key, value) FROM jsonb_each_text(e -> 'include')))
				FROM `+entries+`, LATERAL (SELECT ('{' || entry || '}')::jsonb AS e) parsed WHERE key <> '\!'`)...)
		}
	}
	return lines
}

// EntriesTable names, in SQL, the table from which a store serves an index, or is empty.
func (r *Rig) EntriesTable(store, index string) string {
	r.T.Helper()
	return r.PartTable(store, index, "")
}

// PartTable is EntriesTable for one of the index's tables, or for any if its name is empty.
func (r *Rig) PartTable(store, index, table string) string {
	r.T.Helper()
	schema := "shardstream__gsi_" + r.Name
	for _, nonce := range Column[string](r.Stores[store], `SELECT nonce FROM `+quoted(schema, "indexes")+`
		WHERE view ->> 'name' = $1 AND $2 IN (view ->> 'table', '') AND view ->> 'serving' = 'true'
		ORDER BY (view ->> 'generation')::int DESC`, index, table) {
		return quoted(schema, "entries_"+nonce)
	}
	return ""
}
