package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// The shards, search and ClickHouse each give a row as a JSON object, and types.line prints all three in the same
// way. That works only for values that a target stores exactly. Those that it clamps or rounds have tests of their own.

// Row is a JSON object whose numbers are json.Number.
type Row = map[string]any

// types gives each column's type as pg_type names it: the base of a domain, or the element of an array.
type types map[string]string

// shardRows visits a table's rows on every shard, with the key and the wanted columns, or all if none is named.
func (r *Rig) shardRows(t table, wanted []string, visit func(types, Row)) types {
	r.T.Helper()
	all, place := types{}, t.placer()
	for _, p := range t.parts {
		var selected []string
		for _, c := range p.Columns {
			if t.publishes(p, c, wanted) {
				selected = append(selected, c.selected())
				all[c.Name] = c.Type
			}
		}
		for name, treatment := range t.mask {
			if treatment == "drop" {
				delete(all, p.find(name))
			}
		}
		sql := `SELECT row_to_json(picked.*)::text FROM (SELECT ` + strings.Join(selected, ", ") + ` FROM ` +
			t.from(p) + `) picked`
		require.NoError(r.T, r.Shards[p.shard].WithPlainOutput(func(tx pgx.Tx) error {
			rows, _ := tx.Query(context.Background(), sql)
			defer rows.Close()
			for rows.Next() {
				var row Row
				if err := decode(rows.RawValues()[0], &row); err != nil {
					return err
				}
				place(row, p.shard)
				t.applyMask(p, row)
				visit(all, row)
			}
			return rows.Err()
		}))
	}
	return all
}

// WithPlainOutput runs a transaction that prints values in the usual way, whatever the database's settings.
func (d *Database) WithPlainOutput(work func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(context.Background(), d.Pool, pgx.TxOptions{BeginQuery: `BEGIN;
		SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, MDY'; SET LOCAL IntervalStyle = postgres;
		SET LOCAL bytea_output = hex; SET LOCAL extra_float_digits = 1; SET LOCAL lc_monetary = 'C';
		SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0`}, work)
}

func decode(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode(into)
}

// line leaves NULLs out, as a target need not tell one from a column that the row's shard lacks.
func (t types) line(row Row) string {
	var line []byte
	for _, name := range slices.Sorted(maps.Keys(row)) {
		if row[name] != nil {
			line = append(appendValue(append(append(line, name...), '='), t[name], row[name]), ' ')
		}
	}
	return string(line)
}

func appendValue(dst []byte, typ string, value any) []byte {
	if list, ok := value.([]any); ok && !isJSON(typ) {
		dst = append(dst, '[')
		for _, element := range list {
			dst = append(appendValue(dst, typ, element), ',')
		}
		return append(dst, ']')
	}
	if value == nil || isJSON(typ) {
		data, _ := json.Marshal(value) // it came from JSON
		return append(dst, data...)
	}
	return strconv.AppendQuote(dst, spell(typ, fmt.Sprint(value)))
}

func isJSON(typ string) bool { return typ == "json" || typ == "jsonb" }

func spell(typ, text string) string {
	switch typ {
	case "money":
		return spell("numeric", strings.NewReplacer("$", "", ",", "").Replace(text))
	case "numeric":
		if strings.Contains(text, ".") {
			return strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
		}
	case "float4", "float8":
		if number, err := strconv.ParseFloat(text, 64); err == nil {
			return strconv.FormatFloat(number, 'g', -1, 64)
		}
	case "date", "timestamp", "timestamptz":
		for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateOnly} {
			if at, err := time.Parse(layout, text); err == nil {
				return at.UTC().Format(time.RFC3339Nano)
			}
		}
	}
	return text
}

// parseJSON replaces a column's text by the JSON value that it holds.
func (r *Rig) parseJSON(row Row, column string) {
	if text, ok := row[column].(string); ok {
		var value any
		require.NoError(r.T, decode([]byte(text), &value))
		row[column] = value
	}
}
