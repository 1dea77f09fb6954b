package store_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestMain(m *testing.M) { stacktest.Main(m) }

func TestStoreKeepsTheContract(t *testing.T) { sinktest.Run(t, subject(t, false)) }

func TestStoreHoldsTablesOfEveryShape(t *testing.T) { sinktest.RunShapes(t, subject(t, true)) }

func subject(t *testing.T, unique bool) sinktest.Subject {
	url := stacktest.Database(t, stacktest.Postgres(t)).URL
	return sinktest.Subject{
		Fences: true,
		Open: func(t *testing.T, name string) managed.Target {
			cfg := sinktest.Config(name)
			cfg.GSI.Stores = map[string]config.Store{"g1": {URL: url}}
			cfg.GSI.Indexes = map[string]config.Index{
				"by_email": {Table: "orders", Columns: []string{"email"}, Include: []string{"note"}, Unique: unique},
			}
			stores, err := store.Kind.Open(cfg, nil)
			require.NoError(t, err)
			return stores[0]
		},
		Read: func(t *testing.T, name string) []sinktest.Row {
			conn, schema := stacktest.Connect(t, url), "shardstream__gsi_"+name
			defer conn.Close(t.Context())
			var nonce string
			require.NoError(t, conn.QueryRow(t.Context(), `SELECT nonce FROM `+pg.Ident(schema, "indexes")+`
				WHERE view ->> 'serving' = 'true' ORDER BY view ->> 'generation' DESC`).Scan(&nonce))
			// This spells the stored format out, so that a change of it cannot go unnoticed.
			rows, err := pg.All[sinktest.Row](t.Context(), conn, `
				SELECT coalesce(substring(owner, '^\d+$')::bigint, 0), (e -> 'key' ->> 'order_id')::bigint,
					regexp_replace(key, '\\(.)', '\1', 'g'), coalesce(e -> 'include' ->> 'note', ''), '',
					regexp_replace(coalesce(owner, source), '^\d+$', '')
				FROM `+pg.Ident(schema, "entries_"+nonce)+`, LATERAL (SELECT ('{' || entry || '}')::jsonb AS e) parsed,
					coalesce(e ->> 'shard_key', e -> 'key' ->> 'merchant_id') owner`)
			require.NoError(t, err)
			return rows
		},
	}
}
