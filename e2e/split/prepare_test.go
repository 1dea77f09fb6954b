package split_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/pg"
)

type preparation struct {
	SQL    string   `json:"sql"`
	Shards []string `json:"shards"`
	Lines  []string `json:"lines"`
	Notes  []string `json:"notes"`
}

const parentsSchema = `
CREATE DOMAIN tenant AS int NOT NULL CHECK (VALUE > 0);
CREATE TABLE merchants (id int PRIMARY KEY);
CREATE TABLE orders (id int PRIMARY KEY, merchant_id tenant NOT NULL REFERENCES merchants, code text,
	UNIQUE (code, id));
CREATE TABLE products (id int PRIMARY KEY, merchant_id int NOT NULL REFERENCES merchants);
INSERT INTO merchants VALUES (1), (2);
INSERT INTO orders SELECT n, 1 + n % 2, 'c' FROM generate_series(1, 10) n;
INSERT INTO products VALUES (1, 1), (2, 2);
`

const parentsTables = `{"*": {shard_key: merchant_id}, merchants: {shard_key: id}}`

func TestPrepareGivesEveryShapeOfChildItsKey(t *testing.T) {
	const odd = `"Odd $sql$ 'x'"."a ""b""` + "\n" + `$function$ %s :c"`
	w := newWorld(t, parentsSchema+`
		CREATE TABLE items (id int PRIMARY KEY, order_id int NOT NULL REFERENCES orders,
			product_id int NOT NULL REFERENCES products, touched int NOT NULL DEFAULT 0, secret text);
		CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.touched := 1; RETURN NEW; END';
		CREATE TRIGGER touch BEFORE UPDATE ON items FOR EACH ROW EXECUTE FUNCTION touch();
		CREATE TABLE a_notes (id int PRIMARY KEY, item_id int NOT NULL REFERENCES items,
			reply_to int REFERENCES a_notes, about int REFERENCES products) PARTITION BY RANGE (id);
		CREATE TABLE notes_low PARTITION OF a_notes FOR VALUES FROM (0) TO (100);
		CREATE TABLE notes_high PARTITION OF a_notes DEFAULT;
		CREATE TABLE comments (id int PRIMARY KEY, order_id int REFERENCES orders, product_id int REFERENCES products);
		CREATE TABLE early (id int PRIMARY KEY, order_id int NOT NULL REFERENCES orders DEFERRABLE INITIALLY DEFERRED);
		CREATE TABLE early_parts (id int PRIMARY KEY, early_id int NOT NULL REFERENCES early);
		CREATE TABLE payouts (id int PRIMARY KEY, seller int NOT NULL REFERENCES merchants);
		CREATE TABLE settings (name text PRIMARY KEY);
		CREATE SCHEMA "Odd $sql$ 'x'";
		CREATE TABLE `+odd+` (id int PRIMARY KEY, "select" text NOT NULL, o int NOT NULL,
			FOREIGN KEY ("select", o) REFERENCES orders (code, id));
		INSERT INTO items SELECT n, 1 + n % 10, 1 FROM generate_series(1, 9000) n;
		INSERT INTO a_notes SELECT n, n FROM generate_series(1, 200) n;
		INSERT INTO comments VALUES (1, 1, NULL), (2, NULL, 1), (3, NULL, NULL);
		INSERT INTO `+odd+` VALUES (1, 'c', 1)`, parentsTables, 1)
	w.Merge("tables", `{items: {local: true, exclude: [secret]}}`)

	outcome := w.refused("table items is ambiguous", "reshard", "prepare")
	require.Empty(t, outcome.Stdout)
	for _, option := range []string{"items.order_id", "items.product_id", "comments.order_id", "comments.product_id"} {
		require.Contains(t, outcome.Stderr, "--via "+option)
	}
	prepare := []string{"reshard", "prepare", "--via", "items.items_order_id_fkey",
		"--via", "comments.order_id", "--via", "public.comments.product_id"}
	w.refused("--via items.id names no foreign key", append(prepare, "--via", "items.id")...)
	plan := rig.JSON[preparation](w.Rig, prepare...)
	require.Equal(t, []string{"s1"}, plan.Shards)
	require.Subset(t, plan.Lines, []string{
		"items: {shard_key: merchant_id, exclude: [secret]}", "payouts: {shard_key: seller}",
		"a_notes: {shard_key: merchant_id} # the file says so already",
	})
	require.Contains(t, strings.Join(plan.Notes, "\n"), "will not move: settings.")

	script := w.Must(prepare...)
	w.runScript(w.s1.URL, regexp.MustCompile(`(?s)^.*==== items.*?-- 2`).FindString(script))
	require.Contains(t, w.Must(prepare...), "==== items", "a table that is half done is planned again")
	w.runScript(w.s1.URL, script)
	w.runScript(w.s1.URL, script)
	require.Empty(t, rig.JSON[preparation](w.Rig, "reshard", "prepare").SQL)

	require.Equal(t, 0, rig.Value[int](w.s1, `SELECT max(touched) FROM items`), "the backfill fired a trigger")
	require.Equal(t, []string{
		"a_notes true 1", "comments false 1", "early false 1", "early_parts false 1", "items true 1",
		"notes_high true 1", "notes_low true 1",
	}, rig.Column[string](w.s1, `
		SELECT concat_ws(' ', attrelid::regclass, attnotnull::text, count(*)) FROM pg_attribute
		JOIN pg_index ON indrelid = attrelid AND indkey[0] = attnum AND indisvalid
		WHERE attname = 'merchant_id' AND pg_table_is_visible(attrelid) GROUP BY attrelid, attnotnull
		ORDER BY attrelid::regclass::text COLLATE "C"`))

	// An application that knows nothing of the columns, and may not even read the parents.
	role := w.newRole("LOGIN PASSWORD 'app'")
	w.s1.Exec("GRANT INSERT ON items TO " + role)
	app := stacktest.Connect(t, w.s1.Server.URLFor(role, "app", w.s1.Name))
	require.NoError(t, pg.Exec(t.Context(), app, `INSERT INTO items VALUES (9001, 1, 1)`))
	require.ErrorContains(t, pg.Exec(t.Context(), app, `INSERT INTO items VALUES (9002, 99, 1)`),
		`violates foreign key constraint "items_order_id_fkey" (SQLSTATE 23503)`)
	w.s1.Exec(`
		INSERT INTO early VALUES (1, 11); INSERT INTO early_parts VALUES (1, 1); INSERT INTO orders VALUES (11, 2);
		WITH o AS (INSERT INTO orders VALUES (12, 1) RETURNING id) INSERT INTO items SELECT 9003, id, 1 FROM o;
		UPDATE items SET order_id = 3 WHERE id = 1; UPDATE orders SET merchant_id = 1 WHERE id = 1`)
	require.Empty(t, rig.Column[string](w.s1, `
		SELECT 'item ' || c.id FROM items c JOIN orders p ON p.id = order_id WHERE c.merchant_id <> p.merchant_id
		UNION ALL SELECT 'note ' || c.id FROM a_notes c JOIN items p ON p.id = item_id
		WHERE c.merchant_id <> p.merchant_id`))
	require.Equal(t, []int{1, 1, 0}, rig.Column[int](w.s1, `SELECT coalesce(merchant_id, 0) FROM comments ORDER BY id`))
	require.Equal(t, 2, rig.Value[int](w.s1, `SELECT merchant_id FROM early_parts`))
	require.Equal(t, 1, rig.Value[int](w.s1, `SELECT merchant_id FROM `+odd))
}

func TestTheMigrationStaysOutOfTheApplicationsWay(t *testing.T) {
	w := newWorld(t, parentsSchema+`
		CREATE TABLE items (id serial PRIMARY KEY, order_id int NOT NULL REFERENCES orders);
		INSERT INTO items (order_id) VALUES (1)`, parentsTables, 0)
	open := stacktest.Connect(t, w.s1.URL)
	require.NoError(t, pg.Exec(t.Context(), open, `BEGIN; TABLE items`))
	migration := w.psql(w.s1.URL, w.Must("reshard", "prepare"))
	require.NoError(t, migration.Start())
	rig.Until(t, "the migration backs off", func() bool {
		return rig.Value[bool](w.s1, `
			SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'`)
	})
	w.s1.Exec(`SET LOCAL lock_timeout = '30s'; INSERT INTO items (order_id) VALUES (1)`)
	require.NoError(t, pg.Exec(t.Context(), open, `COMMIT`))
	require.NoError(t, migration.Wait())

	// An order changes tenant while an item is being added to it, in either order.
	const add, move = `INSERT INTO items (order_id) VALUES (1)`, `UPDATE orders SET merchant_id = 3 - merchant_id`
	for _, race := range [][2]string{{add, move}, {move, add}} {
		require.NoError(t, pg.Exec(t.Context(), open, "BEGIN; "+race[0]))
		second := make(chan error, 1)
		go func() { second <- pg.Exec(t.Context(), w.s1.Pool, race[1]) }()
		rig.Until(t, "the second waits, or has ended", func() bool {
			return len(second) > 0 || rig.Value[bool](w.s1, `
				SELECT count(*) > 0 FROM pg_stat_activity
				WHERE datname = current_database() AND wait_event_type = 'Lock'`)
		})
		require.NoError(t, pg.Exec(t.Context(), open, "COMMIT"))
		require.NoError(t, <-second)
		require.Equal(t, rig.Column[int](w.s1, `SELECT merchant_id::int FROM orders WHERE id = 1`),
			rig.Column[int](w.s1, `SELECT DISTINCT merchant_id FROM items`))
	}
}

func TestPrepareRefusesWhatItCannotDecide(t *testing.T) {
	w := newWorld(t, parentsSchema+`
		CREATE TABLE a (id int PRIMARY KEY, order_id int REFERENCES orders, b_id int NOT NULL);
		CREATE TABLE b (id int PRIMARY KEY, order_id int REFERENCES orders, a_id int NOT NULL REFERENCES a);
		ALTER TABLE a ADD FOREIGN KEY (b_id) REFERENCES b`, parentsTables, 1)
	w.refused("a and b would take their keys from each other", "reshard", "prepare")
	w.Shards["s2"].Exec(parentsSchema + `CREATE TABLE a (id int PRIMARY KEY, order_id int REFERENCES orders)`)
	w.refused("need different migrations", "reshard", "prepare", "--via", "a.order_id")
	require.Contains(t, w.Must("reshard", "prepare", "--via", "a.order_id", "--shard", "s1"),
		"b gets merchant_id from a")
	w.Set("tables", `{"*": {shard_key: tenant_id}}`)
	w.refused("has a shard key: give the tenants' own table one", "reshard", "prepare")
}
