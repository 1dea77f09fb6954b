package rig

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/config"
)

// WithAnalytics configures the ClickHouse target, on the shared server if that is nil. Tables is YAML.
// The test's own queries go straight to the server, even if analytics.url is later set to a proxy.
func (r *Rig) WithAnalytics(server *stack.ClickHouse, tables string) {
	r.T.Helper()
	if server == nil {
		server = stacktest.ClickHouse(r.T)
	}
	r.ClickHouse = server
	r.Set("analytics.url", "%q", r.ClickHouse.URL())
	r.Set("analytics.tables", "%s", tables)
}

// View names a table's view in ClickHouse's SQL.
func (r *Rig) View(table string) string { return backquoted(r.Name) + "." + backquoted(table) }

func backquoted(name string) string {
	return "`" + strings.NewReplacer(`\`, `\\`, "`", "\\`").Replace(name) + "`"
}

// Analytics runs a statement in ClickHouse, and gives its rows. Times are in ISO 8601.
func (r *Rig) Analytics(sql string) (rows []Row) {
	r.T.Helper()
	r.eachAnalyticsRow(sql, func(row Row) { rows = append(rows, row) })
	return rows
}

func (r *Rig) eachAnalyticsRow(sql string, visit func(Row)) {
	r.T.Helper()
	require.NotNil(r.T, r.ClickHouse, "configure analytics with WithAnalytics")
	status, answer := r.send(http.MethodPost,
		r.ClickHouse.HTTPURL()+"/?default_format=JSONEachRow&date_time_output_format=iso"+
			"&output_format_json_quote_64bit_integers=0&output_format_json_quote_denormals=1", sql)
	require.Equal(r.T, http.StatusOK, status, "%.1000s", answer)
	for line := range bytes.Lines(answer) {
		var row Row
		if err := decode(line, &row); err != nil {
			require.NoError(r.T, err, "%.1000s", line)
		}
		visit(row)
	}
}

// requireAnalyticsRight compares each table that ClickHouse should keep. Any other that a pattern let in must be empty.
func (r *Rig) requireAnalyticsRight(cfg *config.Config, tables map[string]table) {
	r.T.Helper()
	others := map[string]bool{}
	for _, view := range r.Analytics("SELECT name FROM system.tables WHERE database = '" + r.Name + "'") {
		others[view["name"].(string)] = true
	}
	for name, t := range tables {
		entry, kept := cfg.Analytics.Table(name)
		if kept && (len(t.parts) > 0 || others[name]) {
			r.requireSameView(t.selecting(entry.Where, entry.Mask, cfg.MaskKey), entry.Columns)
			delete(others, name)
		}
	}
	if cfg.HasPatterns() {
		for name := range others {
			r.requireSameView(table{name: name}, nil)
		}
	}
}

// requireSameView compares one table's view with the shards, column by column.
func (r *Rig) requireSameView(t table, wanted []string) {
	r.T.Helper()
	// ClickHouse has no NULL array.
	line := func(t types, row Row) string {
		maps.DeleteFunc(row, func(column string, value any) bool {
			list, ok := value.([]any)
			return ok && len(list) == 0 && !isJSON(t[column])
		})
		return t.line(row)
	}
	var expected, actual []string
	columns := r.shardRows(t, wanted, func(columns types, row Row) { expected = append(expected, line(columns, row)) })
	place := t.placer()
	selected := "*"
	for column, typ := range columns {
		if typ == "bytea" {
			selected += fmt.Sprintf(` REPLACE (concat('\\x', lower(hex(%s))) AS %[1]s)`, backquoted(column))
		}
	}
	r.eachAnalyticsRow("SELECT "+selected+" FROM "+r.View(t.name), func(row Row) {
		for column, typ := range columns {
			if isJSON(typ) {
				r.parseJSON(row, column)
			}
		}
		place(row, row[shardColumn])
		actual = append(actual, line(columns, row))
	})
	r.RequireSameLines("analytics "+t.name, expected, actual)
}
