package store

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestATableWithKeyOnlyOldRows(t *testing.T) {
	ctx, cfg := t.Context(), sinktest.Config(stacktest.Name("p"))
	cfg.GSI.Stores = map[string]config.Store{"g1": {URL: stacktest.Database(t, stacktest.Postgres(t)).URL}}
	cfg.GSI.Indexes = map[string]config.Index{
		"by_email": {Table: "orders", Columns: config.KeyColumns("email"), Unique: true},
	}
	store := openStore(t, cfg)
	view := sinktest.Install(t, store, sinktest.Shapes(sinktest.Orders))[0]
	edited := *sinktest.Orders
	edited.KeyOnly = true
	shape, err := schema.Define(edited)
	require.NoError(t, err)

	column := func(sql string) []string {
		values, err := pg.Column[string](ctx, store.db, sql)
		require.NoError(t, err)
		return values
	}
	var version int64
	// takes is an update that leaves an order with an email.
	takes := func(order, email string) *sink.Change {
		version++
		row := sinktest.Text("1", order, email, "")
		return sinktest.Change(shape, version, row, row)
	}
	apply := func(changes ...*sink.Change) {
		require.NoError(t, store.Apply(ctx, sinktest.Pack(t, store, sinktest.Batch(view, changes...))))
	}

	t.Run("gets an index on ids, which other tables do without", func(t *testing.T) {
		const indexes = `SELECT indexname::text FROM pg_indexes WHERE indexdef LIKE '%(id)'`
		require.NoError(t, store.Follow(ctx, view, sinktest.Orders))
		require.Empty(t, column(indexes))
		require.NoError(t, store.Follow(ctx, view, shape))
		require.Len(t, column(indexes), 1)

		column(`DROP INDEX ` + pg.Ident(store.schema.Name, idIndexName(view)))
		for _, wanted := range []int{1, 0} {
			steps, err := store.Anticipate(ctx, view, []*schema.Table{shape})
			require.NoError(t, err)
			require.Len(t, steps, wanted)
			require.NoError(t, managed.Run(ctx, steps))
		}
		require.Len(t, column(indexes), 1)
	})

	t.Run("confirms a claim only by an update that takes the key", func(t *testing.T) {
		claims := store.tablesOf(view).claims
		claim := func() { column(`INSERT INTO ` + claims + ` VALUES ('ann', '1:1', '{}', now()) RETURNING key`) }
		claim()
		apply(takes("1", "ann"))
		require.Empty(t, column(`SELECT key FROM `+claims+` WHERE NOT released`))

		claim()
		apply(takes("1", "ann"), takes("1", "ann"))
		require.Len(t, column(`SELECT key FROM `+claims+` WHERE NOT released`), 1)
		apply(takes("1", "bo"), takes("1", "ann"))
		require.Empty(t, column(`SELECT key FROM `+claims+` WHERE NOT released`))
	})

	t.Run("confirms a claim in an unfinished transaction, and keeps the old entry until its end", func(t *testing.T) {
		tables := store.tablesOf(view)
		column(`INSERT INTO ` + tables.claims + ` VALUES ('eve', '1:1', '{}', now()) RETURNING key`)
		change := takes("1", "eve")
		change.Position.Commit = 7
		transaction := []sink.Transaction{{Partition: change.Partition, Source: change.Source, Commit: 7}}
		batch := sinktest.Batch(view, change)
		batch.Unfinished = transaction
		require.NoError(t, store.Apply(ctx, sinktest.Pack(t, store, batch)))
		require.Empty(t, column(`SELECT key FROM `+tables.claims+` WHERE NOT released`))
		keys := `SELECT key FROM ` + tables.entries + ` WHERE id = '1:1' ORDER BY key`
		require.Equal(t, []string{"ann", "eve"}, column(keys))
		require.NoError(t, store.Apply(ctx, &sink.Batch{Finished: transaction}))
		require.Equal(t, []string{"eve"}, column(keys))
	})

	t.Run("ends a duplicate when one row gives the key up", func(t *testing.T) {
		duplicates := `SELECT key FROM ` + store.tablesOf(view).duplicates
		apply(takes("2", "cy"), takes("3", "cy"))
		require.Equal(t, []string{"cy"}, column(duplicates))
		apply(takes("3", "di"))
		require.Empty(t, column(duplicates))
	})
}
