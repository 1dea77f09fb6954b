package clickhouse

import "fmt"

// freshnessSQL defines the view that tells analysts, for each shard, how recent their data is and whether it is
// complete. It computes from the stored checkpoints what checkpoint.Set computes in Go.
const freshnessSQL = `CREATE VIEW IF NOT EXISTS %[1]s%[2]s AS (
WITH
  (SELECT max(JSONExtractUInt(ledger, 'partitions')) FROM %[3]s FINAL) AS in_use,
  (SELECT groupArray(id) FROM %[4]s FINAL WHERE serving AND NOT dropped) AS served
SELECT shard,
  if(in_use > 0 AND count(heard) = in_use, min(heard), NULL) AS as_of,
  (toUnixTimestamp64Milli(now64(3)) - toUnixTimestamp64Milli(as_of)) / 1000 AS lag_seconds,
  toBool(in_use > 0 AND count() = in_use AND min(complete)) AS whole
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

func (t *Target) createFreshness() string {
	return fmt.Sprintf(freshnessSQL, t.table(freshnessView), t.onCluster(), t.table(checkpointsTable),
		t.table(viewsTable), literal(formatComment))
}
