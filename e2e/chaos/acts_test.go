//go:build long

package chaos_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/e2e/rig"
)

// turn is one performance of an act, with the random choices that most acts need.
type turn struct {
	*meddler
	random *rand.Rand
	shard  *shard
	// tenant is one of the shard's.
	tenant int
	// table is any table, and plainTable one that is not partitioned.
	store, table, plainTable string
	// earlier is one of the copies that were made so far.
	earlier serverCopy
}

func (m *meddler) newTurn() *turn {
	random := m.random()
	t := &turn{
		meddler: m, random: random, tenant: random.IntN(meddledTenants), store: oneOf(random, "g1", "g2"),
		table: oneOf(random, everyTable...), plainTable: oneOf(random, plainTables...),
		earlier: oneOf(random, m.copies...),
	}
	for _, s := range m.shards {
		if s.name == m.route(strconv.Itoa(t.tenant)) {
			t.shard = s
		}
	}
	return t
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// onShard is an act that commits some transactions on a shard, one straight after another. See turn.commit.
func onShard(name string, transactions ...string) act {
	return act{name, onShards, func(t *turn) { t.commit(transactions...) }}
}

// lastingOrUndone gives two acts of one change: one that leaves it, and one that undoes it after some writes, in the
// next transaction or in the same one.
func lastingOrUndone(name, change, undo string) []act {
	return []act{
		onShard(name, change, "{writes}"),
		{name + ", and undo it at once", onShards, func(t *turn) {
			// The pipeline may have mended the change already.
			undo := "DO $undo$ BEGIN " + undo + "; EXCEPTION WHEN undefined_object OR duplicate_object THEN END $undo$"
			t.commit(oneOf(t.random, []string{change, "{writes}", undo}, []string{change + "; {writes}; " + undo})...)
		}},
	}
}

// commit runs transactions on the turn's shard as the tables' owner. In their SQL:
//
//   - {table} and {plain} are the turn's tables, and {publication} is the pipeline's, which is also its schema.
//   - {id} is a number that no other act has.
//   - {writes} are writes that must reach the targets. Their rows are looked up with a token straight after the commit.
func (t *turn) commit(transactions ...string) {
	names := strings.NewReplacer("{table}", t.table, "{plain}", t.plainTable, "{publication}", "shardstream_"+t.Name,
		"{tenant}", strconv.Itoa(t.tenant), "{id}", fmt.Sprint(t.lastID.Add(1)))
	for _, sql := range transactions {
		var rows []promise
		if strings.Contains(sql, "{writes}") {
			arrival, insertArrival := t.newRow("arrivals", t.tenant)
			event, insertEvent := t.newRow("events", t.tenant)
			rows = []promise{arrival, event}
			sql = strings.Replace(sql, "{writes}", insertArrival+"; "+insertEvent+"; "+changeOldRows, 1)
		}
		t.execAs(ownerOf(t.shard.Database), names.Replace(sql))
		for _, p := range rows {
			t.promise(p)
		}
	}
}

// Postgres refuses updates and deletes under some settings of a publication or a replica identity.
const changeOldRows = `DO $writes$ BEGIN
	UPDATE {table} SET n = n + 1 WHERE tenant = {tenant};
	UPDATE {plain} SET n = n + 1 WHERE tenant = {tenant};
	DELETE FROM gadgets WHERE tenant = {tenant} AND id = (SELECT min(id) FROM gadgets WHERE tenant = {tenant});
	EXCEPTION WHEN object_not_in_prerequisite_state OR invalid_column_reference THEN END $writes$`

// promise has the lookups checked for a row that the act has just committed.
func (t *turn) promise(p promise) {
	p = t.promises.add(p)
	t.workers.Go(func() { t.checkWithToken(p) })
}

// ownerOf and superuserOf give URLs of a database on its present server, which a failover changes.
func ownerOf(d *rig.Database) string {
	return d.Server.URLFor(d.Role, d.Password, d.Name) + ownSettings(d.Server)
}

func superuserOf(d *rig.Database) string { return d.Server.DatabaseURL(d.Name) + ownSettings(d.Server) }

// execAs commits SQL on a connection of its own.
func (m *meddler) execAs(url, sql string) {
	m.T.Helper()
	m.until(sql, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		conn, err := pgx.Connect(ctx, url)
		if err != nil {
			return err
		}
		defer conn.Close(ctx)
		_, err = conn.Exec(ctx, sql)
		return err
	})
}

// runClient runs one of Postgres's programs on a database, as the superuser. It is not subject to the acts' settings.
func runClient(d *rig.Database, input, program string, args ...string) (output string, err error) {
	return runWithOptions(d, ownOptions(d.Server), input, program, args...)
}

func quotedList(values []string) string { return "'" + strings.Join(values, "', '") + "'" }
