package clickhouse

import (
	"context"
	"fmt"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/shardstream/shardstream/sink/managed"
)

// freshnessSQL defines the view that tells analysts, for each shard, how recent their data is and whether it is
// complete. It computes from the stored checkpoints what checkpoint.Set computes in Go.
const freshnessSQL = `CREATE OR REPLACE VIEW %[1]s%[2]s AS (
WITH
  (SELECT max(JSONExtractUInt(ledger, 'partitions')) FROM %[3]s FINAL) AS in_use,
  (SELECT groupArray(id) FROM %[4]s FINAL WHERE serving AND NOT dropped) AS served,
  (SELECT groupArray(id) FROM %[4]s FINAL
   WHERE serving AND NOT dropped AND JSONExtractBool(definition, 'marked')) AS marked,
  (%[6]s) AS intact
SELECT shard,
  if(in_use > 0 AND count(heard) = in_use, min(heard), NULL) AS as_of,
  (toUnixTimestamp64Milli(now64(3)) - toUnixTimestamp64Milli(as_of)) / 1000 AS lag_seconds,
  toBool(in_use > 0 AND count() = in_use AND min(complete)
    AND notEmpty(served) AND hasAll(intact, marked)) AS whole
FROM (
  SELECT account.1 AS shard,
    parseDateTime64BestEffortOrNull(JSONExtractString(account.2, 'time'), 3, 'UTC') AS heard,
    hasAll(JSONExtract(ledger, 'views', 'Array(String)'), served)
      AND NOT hasAny(JSONExtract(account.2, 'missing', 'Array(String)'), served) AS complete
  FROM %[3]s FINAL
  ARRAY JOIN JSONExtractKeysAndValuesRaw(ledger, 'sources') AS account
  WHERE partition < in_use OR in_use = 0
) GROUP BY shard
) COMMENT %[5]s`

// noRowsTable has a marker's columns and never a row. It keeps the view working while there is no storage table.
const noRowsTable = "no_rows"

// freshnessSteps define the view, with the table that it needs.
func (t *Target) freshnessSteps() []managed.Step {
	all := fmt.Sprintf("merge(%s, '^%s$|_v[0-9]+$')", literal(t.private), noRowsTable)
	define := func(partNumber string) managed.Step {
		return t.step(fmt.Sprintf(freshnessSQL, t.table(freshnessView), t.onCluster(), t.table(checkpointsTable),
			t.table(viewsTable), literal(formatComment), t.intactSQL(markersSQL("_table", partNumber, all))))
	}
	return []managed.Step{
		t.step(fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s%s (%s, %s UInt8)\n%s ORDER BY %[4]s\n%[6]s COMMENT %[7]s",
			t.table(noRowsTable), t.onCluster(), versionColumns, markerColumn, t.engine(noRowsTable, "_version"),
			t.durabilitySettings(), literal(formatComment))),
		{Text: define(partNumberSQL).Text, Run: func(ctx context.Context) error {
			err := define(partNumberSQL).Run(ctx)
			if codeOf(err) == proto.ErrUnknownIdentifier {
				// This server's merge() hides _part, so it is left to the consumer to notice a table that is refilled.
				return define("0").Run(ctx)
			}
			return err
		}},
	}
}

// upgradeFreshness replaces the view of an earlier release, which reads no markers.
func (t *Target) upgradeFreshness(ctx context.Context) error {
	var current uint64
	err := t.one(ctx, fmt.Sprintf("SELECT count() FROM system.tables WHERE database = %s AND name = %s AND "+
		"position(create_table_query, %s) > 0",
		literal(t.private), literal(freshnessView), literal(noRowsTable)), &current)
	if err != nil || current > 0 {
		return err
	}
	return managed.Run(ctx, t.freshnessSteps())
}
