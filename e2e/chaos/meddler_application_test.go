//go:build long

package chaos_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/shardstream/shardstream/internal/retry"
)

// Every table has the columns tenant, id, email and n, so that an act can work on any of them. n never falls.
//
// Arrivals are never deleted, and events only with their partition. Accounts take their emails by claims. Anything
// can happen to gadgets. The application leaves relics alone: they are the rows that get tampered with in the targets.
// Accounts, gadgets and events are on replica_identity: key, and the first two have large values.
const (
	meddledSchema = `
		CREATE TYPE mood AS ENUM ('calm', 'glad', 'sad');
		CREATE TYPE dimensions AS (width int, mood mood);
		CREATE DOMAIN quantity AS int CHECK (VALUE >= 0);
		CREATE TABLE arrivals (
			tenant bigint, id bigint, email text NOT NULL, n int NOT NULL DEFAULT 0, PRIMARY KEY (tenant, id));
		CREATE TABLE accounts (LIKE arrivals INCLUDING ALL, bio text DEFAULT repeat(md5(random()::text), 100));
		ALTER TABLE accounts ALTER bio SET STORAGE EXTERNAL;
		CREATE TABLE relics (LIKE arrivals INCLUDING ALL);
		CREATE TABLE gadgets (
			LIKE arrivals INCLUDING ALL, mood mood, size dimensions, stock quantity, note text,
			seen timestamptz DEFAULT now(), made date DEFAULT '2020-03-04', weight float8 DEFAULT random());
		ALTER TABLE gadgets ALTER note SET STORAGE EXTERNAL;
		CREATE TABLE events (LIKE arrivals INCLUDING DEFAULTS, day int NOT NULL, PRIMARY KEY (tenant, id, day))
			PARTITION BY RANGE (day)`
	meddledTables = `{
  arrivals: {shard_key: tenant}, relics: {shard_key: tenant}, accounts: {shard_key: tenant, replica_identity: key},
  gadgets: {shard_key: tenant, replica_identity: key}, events: {shard_key: tenant, replica_identity: key}}`
	meddledIndexes = `{
  arrivals: {table: arrivals, columns: [email], include: ["n"]},
  accounts: {table: accounts, columns: [email], include: ["n"], unique: true},
  relics: {table: relics, columns: [email], include: ["n"]},
  gadgets: {table: gadgets, columns: [email], include: ["n", mood, stock]},
  events: {table: events, columns: [email], include: ["n"]}}`

	meddledTenants, gadgetsEach, relicsEach = 20, 10, 20
	// The application writes events for daysKept days from a shard's oldest.
	daysKept, daysInPartition = 40, 10
)

var (
	plainTables = []string{"arrivals", "accounts", "relics", "gadgets"}
	everyTable  = append([]string{"events"}, plainTables...)
)

// Each takes a tenant, an id and a number, and names no label or attribute that an act changes.
var gadgetWrites = []struct{ kind, sql string }{
	{"insert", insertGadget},
	{"insert", insertGadget},
	{"update", `UPDATE gadgets SET n = n + 1, stock = $3::int, seen = now() WHERE tenant = $1 AND id = $2`},
	{"update", `UPDATE gadgets SET size.width = $3::int, mood = enum_last(mood) WHERE tenant = $1 AND id = $2`},
	{"update", `UPDATE gadgets SET email = 'gadget' || $3::int % 50 || '@example.com' WHERE tenant = $1 AND id = $2`},
	{"delete", `DELETE FROM gadgets WHERE tenant = $1 AND id = $2 AND $3::int >= 0`},
	{"key change", `UPDATE gadgets SET id = 1 + $3::int % 10 WHERE tenant = $1 AND id = $2`},
}

const insertGadget = `
	INSERT INTO gadgets (tenant, id, email, mood, size.width, size.mood, stock, note)
	SELECT $1, $2, 'gadget' || $3::int % 50 || '@example.com', mood, $3::int, mood, $3::int,
	       CASE WHEN $3::int % 4 = 0 THEN repeat(md5($3::int::text), 100) END
	FROM (SELECT (enum_range(NULL::mood))[1 + $3::int % 3] AS mood) picked ON CONFLICT DO NOTHING`

func partitionSQL(day int64) string {
	return fmt.Sprintf("CREATE TABLE events_%d PARTITION OF events FOR VALUES FROM (%[1]d) TO (%d)",
		day, day+daysInPartition)
}

func (m *meddler) fillTables() {
	for day := int64(0); day < daysKept && !m.withTools; day += daysInPartition {
		m.EachShard(partitionSQL(day))
	}
	for tenant := range meddledTenants {
		shard := m.shardOf(tenant)
		shard.Exec(`INSERT INTO relics SELECT $1::int, id, 'relic' || id || '@example.com'
			FROM generate_series($1::int * $2::int, ($1::int + 1) * $2::int - 1) id`, tenant, relicsEach)
		for id := 1; id <= gadgetsEach; id += 2 {
			shard.Exec(insertGadget, tenant, id, tenant+id)
		}
	}
}

// startApplication starts the writers and the claimers, and the readers that check what they are told.
func (m *meddler) startApplication() {
	repeat := func(pause time.Duration, step func(*rand.Rand)) {
		random := m.random()
		m.workers.Go(func() {
			for retry.Sleep(m.working, pause) == nil {
				step(random)
			}
		})
	}
	repeat(100*time.Millisecond, m.checkPromises)
	for range 2 {
		repeat(40*time.Millisecond, m.writeAtRandom)
		repeat(100*time.Millisecond, m.claimAtRandom)
		repeat(200*time.Millisecond, func(random *rand.Rand) {
			table := []string{"arrivals", "events"}[random.IntN(2)]
			if p, committed := m.writePromised(m.newRow(table, random.IntN(meddledTenants))); committed {
				m.checkWithToken(p)
			}
		})
	}
}

// writeAtRandom goes on through errors: acts make Postgres refuse some writes for a moment.
func (m *meddler) writeAtRandom(random *rand.Rand) {
	tenant := random.IntN(meddledTenants)
	switch random.IntN(6) {
	case 0:
		m.writePromised(m.newRow("arrivals", tenant))
	case 1:
		m.writePromised(m.newRow("events", tenant))
	case 2:
		if p, found := m.promises.pick(random); found {
			m.writePromised(p, `UPDATE `+p.table+` SET n = n + 1 WHERE `+p.where())
		}
	default:
		m.writing.RLock()
		defer m.writing.RUnlock()
		write := gadgetWrites[random.IntN(len(gadgetWrites))]
		m.exec(write.kind, tenant, write.sql, tenant, 1+random.IntN(gadgetsEach), random.IntN(100_000))
	}
}

// newRow makes up a row of a tenant, and the statement that inserts it.
func (m *meddler) newRow(table string, tenant int) (p promise, insert string) {
	id := m.lastID.Add(1)
	p = promise{
		table: table, tenant: tenant, id: id, email: fmt.Sprintf("%d@example.com", id),
		shard: m.route(strconv.Itoa(tenant)),
	}
	if table == "events" {
		p.day = m.oldestDay[p.shard].Load() + id%daysKept
	}
	return p, p.insertInto(table)
}

// writePromised runs a statement that writes one row, and promises the row if it commits. It is not cancelled, so that
// nothing can commit after it has returned.
func (m *meddler) writePromised(p promise, sql string) (_ promise, committed bool) {
	m.writing.RLock()
	defer m.writing.RUnlock()
	if m.Shards[p.shard].Pool.QueryRow(context.Background(), sql+" RETURNING n").Scan(&p.n) != nil {
		return p, false
	}
	m.writes.add("write of a row that lookups are checked for")
	return m.promises.add(p), true
}
