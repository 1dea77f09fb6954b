package clickhouse

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestKeepsTheContractOfATarget(t *testing.T) {
	sinktest.Run(t, subject(config.AnalyticsTable{}))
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
