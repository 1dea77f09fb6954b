package store_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestMain(m *testing.M) { stacktest.Main(m) }

func TestStoreKeepsTheContract(t *testing.T) { sinktest.Run(t, subject(t, false)) }

func TestStoreHoldsTablesOfEveryShape(t *testing.T) { sinktest.RunShapes(t, subject(t, true)) }

func subject(t *testing.T, unique bool) sinktest.Subject {
	url := stacktest.Database(t, stacktest.Postgres(t)).URL
	exec := func(t *testing.T, name string, view sink.View, sql string) {
		conn, schema := stacktest.Connect(t, url), "shardstream__gsi_"+name
		defer conn.Close(t.Context())
		names := strings.NewReplacer("{entries}", pg.Ident(schema, "entries_"+view.Nonce), "{schema}", schema)
		require.NoError(t, pg.Exec(t.Context(), conn, names.Replace(sql)))
	}
	loss := func(before, after string) sinktest.Loss {
		return func(t *testing.T, name string, view sink.View, write func()) {
			exec(t, name, view, before)
			write()
			exec(t, name, view, after)
		}
	}
	const copied = "CREATE TABLE {schema}.copy (LIKE {entries} INCLUDING ALL)"
	return sinktest.Subject{
		Fences: true,
		Losses: map[string]sinktest.Loss{
			"deleted":   loss("VACUUM (FULL, FREEZE) {entries}", "DELETE FROM {entries}"),
			"truncated": loss("", "TRUNCATE {entries}"),
			"dropped":   loss("", "DROP TABLE {entries}"),
			"made again": loss(copied,
				"DROP TABLE {entries}; CREATE TABLE {entries} (LIKE {schema}.copy INCLUDING ALL); "+
					"DROP TABLE {schema}.copy"),
			"restored": loss(copied+"; INSERT INTO {schema}.copy TABLE {entries}",
				"TRUNCATE {entries}; INSERT INTO {entries} TABLE {schema}.copy; DROP TABLE {schema}.copy"),
		},
		Unmark: func(t *testing.T, name string, view sink.View) { exec(t, name, view, "TRUNCATE {entries}") },
		Open: func(t *testing.T, name string) managed.Target {
			cfg := sinktest.Config(name)
			cfg.GSI.Stores = map[string]config.Store{"g1": {URL: url}}
			cfg.GSI.Indexes = map[string]config.Index{
				"by_email": {
					Table: "orders", Columns: config.KeyColumns("email"), Include: []string{"note"}, Unique: unique,
				},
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
					coalesce(e ->> 'shard_key', e -> 'key' ->> 'merchant_id') owner WHERE key <> '\!'`)
			require.NoError(t, err)
			return rows
		},
	}
}
