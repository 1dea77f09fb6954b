//go:build long

package chaos_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema/placement"
)

// Counters only rise, arrivals are only inserted, and anything can happen to things. Counters and things are on
// replica_identity: key, and have large values that most updates omit. Only migrations change a price's amount.
const (
	schema = `
		CREATE TABLE counters (tenant bigint PRIMARY KEY, tag text NOT NULL, n bigint NOT NULL DEFAULT 0,
			manual text DEFAULT repeat(md5(random()::text), 100));
		ALTER TABLE counters ALTER manual SET STORAGE EXTERNAL;
		CREATE TABLE arrivals (tenant bigint, id bigint, email text NOT NULL, PRIMARY KEY (tenant, id));
		CREATE TABLE prices (tenant bigint PRIMARY KEY, amount bigint NOT NULL DEFAULT 0, seen int);
		CREATE TABLE things (tenant bigint, id int, email text, amount numeric(10,2), note text, tags int[],
			PRIMARY KEY (tenant, id));
		ALTER TABLE things ALTER note SET STORAGE EXTERNAL;` + rotatedSchema + loginsSchema
	tables = `{
  counters: {shard_key: tenant, replica_identity: key}, arrivals: {shard_key: tenant},
  things: {shard_key: tenant, replica_identity: key}, prices: {shard_key: tenant},
  visits: {shard_key: tenant, replica_identity: key}, calls: {shard_key: tenant},
  members: {shard_key: tenant, replica_identity: key}, invitations: {shard_key: tenant}}`
	indexes = `{
  counters: {table: counters, columns: [tag], include: ["n"], unique: true},
  arrivals: {table: arrivals, columns: [email]},
  visits: {table: visits, columns: [email], include: ["n"]},
  calls: {table: calls, columns: [email], include: ["n"]},
  things: {table: things, columns: [email], normalize: [lower], include: [amount]},
  dear_things: {table: things, columns: [email], order_by: [amount], where: {amount: {gte: 10}}, include: [amount]},
  tagged_things: {table: things, columns: [{column: tags, each: true}]},
  ` + loginsIndex + `}`

	tenants, thingsEach = 100, 20
	writers             = 3
	writePause          = 25 * time.Millisecond
)

// route names a key's shard: the one that the last NOT_OWNER error named, or else the placement's.
func (w *world) route(key string) string {
	if moved, ok := w.moved.Load(key); ok {
		return moved.(string)
	}
	owner, _ := w.placement.Owner(key)
	return owner
}

func (w *world) shardOf(tenant int) *rig.Database { return w.Shards[w.route(strconv.Itoa(tenant))] }

func (w *world) fill() {
	for tenant := range tenants {
		w.shardOf(tenant).Exec(`
			WITH counter AS (INSERT INTO counters VALUES ($1::bigint, 'c' || $1::bigint)),
			price AS (INSERT INTO prices VALUES ($1::bigint))
			INSERT INTO things SELECT $1::bigint, n, 'Thing' || n || '@example.com', n, repeat(md5(n::text), 100)
			FROM generate_series(1, $2::int, 2) n`, tenant, thingsEach)
	}
	w.createPartitions()
}

// Each takes a tenant, an id and a number.
var thingWrites = []struct{ kind, sql string }{
	{
		"insert", `INSERT INTO things (tenant, id, email, amount)
			VALUES ($1, $2, 'Thing' || $3::int % 50 || '@example.com', $3::int) ON CONFLICT DO NOTHING`,
	},
	{
		"insert", `INSERT INTO things (tenant, id, note) VALUES ($1, $2, repeat(md5($3::int::text), 100))
			ON CONFLICT DO NOTHING`,
	},
	{"update", `UPDATE things SET amount = $3::int / 100.0 WHERE tenant = $1 AND id = $2`},
	{
		"update", `UPDATE things SET email = nullif('thing' || $3::int % 50 || '@example.com', 'thing0@example.com')
			WHERE tenant = $1 AND id >= $2`,
	},
	{"update", `UPDATE things SET note = repeat(md5($3::int::text), 100) WHERE tenant = $1 AND id = $2`},
	{"update", `UPDATE things SET tags = $3::int % 9 || tags[1:$3::int % 4] WHERE tenant = $1 AND id >= $2`},
	{"delete", `DELETE FROM things WHERE tenant = $1 AND id = $2 AND $3::int >= 0`},
	{"key change", `UPDATE things SET id = 1 + $3::int % 40 WHERE tenant = $1 AND id = $2`},
}

// write goes on through errors: servers are killed under it, and key changes collide.
func (w *world) write(ctx context.Context, random *rand.Rand) {
	for retry.Sleep(ctx, writePause) == nil {
		w.zoo.Write(random)
		if random.IntN(3) == 0 {
			w.writeRotated(random)
		}
		tenant, id := random.IntN(tenants), 1+random.IntN(thingsEach)
		if w.moves && random.IntN(3) == 0 {
			tenant %= movingTenants
		}
		switch dice := random.IntN(1000); {
		case dice < 400:
			w.exec("update", tenant, `UPDATE counters SET n = n + 1 WHERE tenant = $1`, tenant)
		case dice < 600:
			arrival := random.Int64()
			email := fmt.Sprintf("%d@example.com", arrival)
			if w.exec("insert", tenant, `INSERT INTO arrivals VALUES ($1, $2, $3)`, tenant, arrival, email) {
				w.arrived(email)
			}
		case dice < 620:
			other := random.IntN(tenants)
			if w.shardOf(other) == w.shardOf(tenant) {
				w.exec("key change", tenant, `UPDATE things SET tenant = $3 WHERE tenant = $1 AND id = $2`,
					tenant, id, other)
			}
		case dice < 621:
			w.exec("truncate", tenant, `TRUNCATE things`)
		case dice < 625 && !w.moves:
			w.exec("DDL", tenant, "SET LOCAL lock_timeout = '1s'; "+ddl(random))
		case dice < 650:
			w.exec("update", tenant, `UPDATE prices SET seen = $2 WHERE tenant = $1`, tenant, id)
		default:
			write := thingWrites[random.IntN(len(thingWrites))]
			w.exec(write.kind, tenant, write.sql, tenant, id, random.IntN(100_000))
		}
	}
}

// changeZoo spreads the zoo's migrations over the faults, among changes of its tenants.
func (w *world) changeZoo(ctx context.Context, length time.Duration, random *rand.Rand) {
	for retry.Sleep(ctx, upTo(random, length/12)) == nil {
		w.zoo.Migrate(random)
		switch random.IntN(4) {
		case 0:
			w.zoo.Wander(random, func() { time.Sleep(upTo(random, time.Second)) })
		case 1, 2:
			w.zoo.ChangeTenant(random)
		}
	}
	w.zoo.Finish(random)
}

func ddl(random *rand.Rand) string {
	column := fmt.Sprint("extra", random.IntN(2))
	return "ALTER TABLE things " + []string{
		"ADD " + column + " int DEFAULT 7",
		"ADD " + column + " int DEFAULT (random() * 100)::int",
		"ADD " + column + " int",
		"ALTER " + column + " TYPE bigint USING " + column + " + 1",
		"RENAME extra0 TO extra1",
		"DROP " + column,
	}[random.IntN(6)]
}

// exec is not cancelled, so that no write can commit after the writers have ended.
func (w *world) exec(kind string, tenant int, sql string, args ...any) (committed bool) {
	_, err := w.shardOf(tenant).Pool.Exec(context.Background(), sql, args...)
	if refusal, refused := placement.AsNotOwner(err); refused && kind != "key change" {
		w.moved.Store(strconv.Itoa(tenant), refusal.Owner)
	}
	if err == nil {
		w.writes.add(kind)
	}
	return err == nil
}
