//go:build long

package split_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

const childrenSchema = parentsSchema + `
CREATE SEQUENCE numbers;
CREATE FUNCTION next_number() RETURNS int LANGUAGE sql AS $$ SELECT nextval('public.numbers') $$;
CREATE TABLE items (id serial PRIMARY KEY, order_id int NOT NULL REFERENCES orders, sku text,
	number int UNIQUE DEFAULT next_number());
CREATE TABLE notes (id smallserial PRIMARY KEY, item_id int NOT NULL REFERENCES items, body text);
INSERT INTO items (order_id, sku) SELECT 1 + n % 10, 'sku' || n FROM generate_series(1, 100) n;
INSERT INTO notes (item_id, body) SELECT id, 'note' || id FROM items;`

func TestAPipelineWithAnIndexGoesOnThroughPrepareInitAndAMove(t *testing.T) {
	w := newWorld(t, childrenSchema, parentsTables, 0)
	w.AddStore(nil)
	w.Set("gsi.indexes", `{by_sku: {table: items, columns: [sku]}, by_body: {table: notes, columns: [body]}}`)
	w.Merge("tables", `{notes: {local: true, replica_identity: key}}`)
	w.Up()
	w.runScript(w.s1.URL, w.Must("reshard", "prepare"))
	w.Merge("tables", `{notes: {shard_key: merchant_id, replica_identity: key}}`)
	s2 := w.AddShard(nil)
	s2.AllowReplica()
	w.Must(w.initCommand("s2")...)
	w.Must("setup")
	w.RequireRight()

	w.Must("reshard", "start", "--key", "1", "--to", "s2", "--wait")
	w.switchWrites("switch-writes")
	const add = `WITH i AS (INSERT INTO items (order_id) VALUES ($1) RETURNING id) INSERT INTO notes (item_id) TABLE i`
	s2.Exec(add, 2)
	w.s1.Exec(add, 1)
	w.switchWrites("rollback")
	w.s1.Exec(add, 2)
	w.switchWrites("switch-writes")
	w.Must("reshard", "finish", "--grace", "0s")
	w.RequireRight()
	require.Equal(t, 52, rig.Value[int](s2, `SELECT count(*) FROM notes WHERE merchant_id = 1`))
	require.Less(t, rig.Value[int](w.s1, `SELECT next_number()`), 1000, "a cutover moved a sequence out of its range")
}

func TestPrepareAndInitWorkOnTheOldestPostgres(t *testing.T) {
	t.Parallel()
	server := stacktest.NewPostgres(t, stack.PostgresOptions{Version: "14"})
	w := &world{t: t, Rig: rig.New(t, rig.Options{
		Servers: []*stack.Postgres{server}, Stores: 1, Schema: childrenSchema, Tables: parentsTables,
	})}
	w.s1 = w.Shards["s1"]
	s2 := w.AddShard(server)
	w.runScript(w.s1.URL, w.Must("reshard", "prepare"))
	w.Must(w.initCommand("s2")...)
	require.Equal(t, w.schemaOf(w.s1), w.schemaOf(s2))
}
