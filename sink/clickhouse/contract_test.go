package clickhouse

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestKeepsTheContractOfATarget(t *testing.T) {
	plain := subject(config.AnalyticsTable{})
	plain.Losses = nil // a sort key and partitions only add to what a marker has to cope with
	sinktest.Run(t, plain)
}

var sortedByValues = config.AnalyticsTable{OrderBy: []string{"note"}, PartitionBy: "length(email) % 2"}

func TestKeepsTheContractWhenSortedByColumnsThatChange(t *testing.T) {
	sinktest.Run(t, subject(sortedByValues))
}

// Columns in the sort key only add to what can go wrong, so the default settings are left to the whole-system tests.
func TestHoldsTablesOfEveryShape(t *testing.T) {
	sinktest.RunShapes(t, subject(sortedByValues))
}

func subject(settings config.AnalyticsTable) sinktest.Subject {
	return sinktest.Subject{
		FixedKey: true,
		Losses: map[string]sinktest.Loss{
			"deleted":   loss("OPTIMIZE TABLE {table} FINAL", "DELETE FROM {table} WHERE true"),
			"truncated": loss("", "TRUNCATE {table}"),
			"dropped":   loss("", "DROP TABLE {table} SYNC"),
			"made again": loss("CREATE TABLE {copy} AS {table}",
				"DROP TABLE {table} SYNC; RENAME TABLE {copy} TO {table}"),
			"refilled from a copy": loss(copied,
				"TRUNCATE {table}; INSERT INTO {table} SELECT * FROM {copy}; DROP TABLE {copy} SYNC"),
			"swapped for a copy": loss(copied, "EXCHANGE TABLES {table} AND {copy}; DROP TABLE {copy} SYNC"),
		},
		Unmark: func(t *testing.T, name string, _ sink.View) {
			created := ask(t, "SHOW CREATE _"+name+".orders_v1 FORMAT TSVRaw")
			marker := regexp.MustCompile(",\\s*(`_marker` UInt8|INDEX _markers [^,\n]*|_marker\\b)")
			meddle(t, name, "DROP TABLE {table} SYNC")
			ask(t, marker.ReplaceAllString(strings.Join(created, "\n"), ""))
		},
		Open: func(t *testing.T, name string) managed.Target {
			return open(t, configFor(t, name, map[string]config.AnalyticsTable{"orders": settings}))
		},
		Read: func(t *testing.T, name string) (rows []sinktest.Row) {
			const format = " SETTINGS output_format_json_quote_64bit_integers = 0 FORMAT JSONEachRow"
			for _, line := range ask(t, "SELECT * FROM "+name+".orders"+format) {
				var from struct {
					Shard string `json:"_shard"`
				}
				require.NoError(t, json.Unmarshal([]byte(line), &from))
				rows = append(rows, sinktest.ParseRow(t, []byte(line), from.Shard))
			}
			return rows
		},
	}
}

const copied = "CREATE TABLE {copy} AS {table}; INSERT INTO {copy} SELECT * FROM {table}"

func meddle(t *testing.T, name, statements string) {
	names := strings.NewReplacer("{table}", "_"+name+".orders_v1", "{copy}", "_"+name+".copy")
	for statement := range strings.SplitSeq(names.Replace(statements), ";") {
		if statement != "" {
			ask(t, statement)
		}
	}
}

// loss also checks what analysts are told, before any process of the pipeline has looked.
func loss(before, after string) sinktest.Loss {
	return func(t *testing.T, name string, _ sink.View, write func()) {
		meddle(t, name, before)
		write()
		whole := "SELECT whole FROM _" + name + ".freshness WHERE shard = 'a'"
		require.Equal(t, []string{"true"}, ask(t, whole), before)
		meddle(t, name, after)
		require.Equal(t, []string{"false"}, ask(t, whole), after)
	}
}
