package clickhouse

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestKeepsTheContractOfATarget(t *testing.T) {
	sinktest.Run(t, subject(config.AnalyticsTable{}))
}

func TestKeepsTheContractWhenSortedByColumnsThatChange(t *testing.T) {
	sinktest.Run(t, subject(config.AnalyticsTable{OrderBy: []string{"note"}, PartitionBy: "length(email) % 2"}))
}

func subject(settings config.AnalyticsTable) sinktest.Subject {
	return sinktest.Subject{
		Open: func(t *testing.T, name string) sink.Managed {
			return open(t, configFor(t, name, map[string]config.AnalyticsTable{"orders": settings}))
		},
		Read: func(t *testing.T, name string) (rows []sinktest.Row) {
			for _, line := range ask(t, "SELECT * FROM "+name+".orders SETTINGS output_format_json_quote_64bit_integers = 0 FORMAT JSONEachRow") {
				var row struct {
					Merchant            int64 `json:"merchant_id"`
					Order               int64 `json:"order_id"`
					Email, Note, Coupon string
				}
				require.NoError(t, json.Unmarshal([]byte(line), &row))
				rows = append(rows, sinktest.Row(row))
			}
			return rows
		},
	}
}
