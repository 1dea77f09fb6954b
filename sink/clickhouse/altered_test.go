package clickhouse

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

func alterable(t *testing.T, n string, more ...schema.Column) *schema.Table {
	return shapeOf(t, append([]schema.Column{
		id, col("n", typeOf(n)), col("name", typeOf("text")), col("at", typeOf("timestamptz")),
		col("price", numeric(9, 2)), col("TTL", id.Type), col("a TTL b", id.Type),
	}, more...)...)
}

func TestATableThatWasAlteredSoAsToLoseDataIsLost(t *testing.T) {
	t.Parallel()
	const expiry = "TTL toDateTime(assumeNotNull(at)) + INTERVAL 1 DAY"
	for harm, named := range map[string]string{
		"MODIFY COLUMN n Nullable(Int8)":                  `"n"`,
		"MODIFY COLUMN n Nullable(Int32)":                 `"n"`, // as it was created
		"MODIFY COLUMN n Int64 DEFAULT 0":                 `"n"`,
		"MODIFY COLUMN at Nullable(DateTime64(3, 'UTC'))": `"at"`,
		"MODIFY COLUMN price Nullable(Decimal(12, 1))":    `"price"`,
		"MODIFY COLUMN name Nullable(FixedString(3))":     `"name"`,
		"MODIFY COLUMN name Nullable(String) " + expiry:   `"name"`,
		"DROP COLUMN name":                                `"name"`,
		"DROP COLUMN _key":                                `"_key"`,
		"RENAME COLUMN added TO other":                    `"added"`,
		"MODIFY " + expiry:                                "TTL",
	} {
		t.Run(harm, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, config.AnalyticsTable{}, alterable(t, "int4"))
			migrated := alterable(t, "int8", col("added", id.Type))
			require.NoError(t, f.Follow(t.Context(), f.view, migrated))
			f.byHand("ALTER TABLE {table} UPDATE n = 0 WHERE 1 SETTINGS mutations_sync = 1")
			f.byHand("ALTER TABLE {table} " + harm)
			_ = f.Follow(t.Context(), f.view, migrated) // must not cover it up
			views, said, _ := f.inspect(false, harm)
			require.True(t, views[0].Lost)
			require.Contains(t, said, named)

			steps, err := f.Replace(f.view, managed.NewGeneration(f.Target, f.view, 1), []*schema.Table{migrated})
			require.NoError(t, err)
			require.NoError(t, managed.Run(t.Context(), steps))
			views, said, _ = f.inspect(false, "replaced")
			require.False(t, views[0].Lost, said)
		})
	}
}

func TestATableMayBeTuned(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{PartitionBy: "TTL % 2"}, alterable(t, "int4"))
	for _, tuning := range []string{
		"ADD INDEX mine name TYPE bloom_filter",
		"MODIFY COLUMN name CODEC(ZSTD(3))",
		"COMMENT COLUMN name 'no TTL here'",
		"ADD CONSTRAINT fits CHECK ifNull(TTL, 0) >= 0",
		"MODIFY SETTING merge_with_ttl_timeout = 100",
		"MODIFY TTL toDateTime(ifNull(at, 0), 'UTC') + INTERVAL 1 DAY RECOMPRESS CODEC(Delta(1), ZSTD(5))",
		"MODIFY COLUMN n Nullable(Int64)",
		"MODIFY COLUMN price Nullable(Decimal(12, 3))",
		"ADD COLUMN mine Nullable(Int8)",
		"DROP COLUMN mine",
	} {
		f.byHand("ALTER TABLE {table} " + tuning)
		require.NoError(t, f.Follow(t.Context(), f.view, f.shape), tuning)
		views, said, _ := f.inspect(false, tuning)
		require.False(t, views[0].Lost, tuning)
		require.Empty(t, said, tuning)
	}
}

func TestATableOfAnEarlierReleaseIsWatchedOnceItIsFollowed(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{}, alterable(t, "int4"))
	f.byHand("ALTER TABLE {table} DROP COLUMN IF EXISTS _revision_1")
	views, _, _ := f.inspect(false, "as it was")
	require.False(t, views[0].Lost)
	require.NoError(t, f.Follow(t.Context(), f.view, f.shape))
	f.byHand("ALTER TABLE {table} DROP COLUMN name")
	views, _, _ = f.inspect(false, "altered")
	require.True(t, views[0].Lost)
}
