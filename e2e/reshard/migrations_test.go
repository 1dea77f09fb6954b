package reshard_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

const (
	priced = `CREATE TABLE things (id int PRIMARY KEY, tenant int NOT NULL, name text, price numeric);
		CREATE TABLE schema_migrations (version int PRIMARY KEY)`
	toCents = `ALTER TABLE things ALTER price TYPE numeric USING price * 100`
)

// newPriced has tenant 2's copy verified. Its one row costs 1.5.
func newPriced(t *testing.T) *world {
	t.Helper()
	w := newTables(t, priced, captured)
	w.Shards["s1"].Exec(`INSERT INTO things VALUES (2, 2, 'moving', 1.5)`)
	w.up()
	w.Must(moveTenant2...)
	return w
}

func (w *world) price(shard string) float64 {
	w.t.Helper()
	return rig.Value[float64](w.Shards[shard], `SELECT price::float8 FROM things WHERE tenant = 2`)
}

// refusedNow gives a command that switches writes no time to wait.
func (w *world) refusedNow(text, action string) {
	w.t.Helper()
	w.refused(text, "reshard", action, "--timeout", "0s")
}

func TestAMigrationThatConvertsValuesReachesAMovingRowOnce(t *testing.T) {
	w := newPriced(t)
	w.Shards["s1"].Exec(toCents)
	w.refusedNow(`column "price" of table things was rewritten on s1 and not yet on s2`, "switch-writes")
	w.Shards["s2"].Exec(toCents)
	w.do("switch-writes")
	require.Equal(t, 150.0, w.price("s2"))

	w.Shards["s2"].Exec(toCents)
	w.refusedNow("was rewritten on s2 and not yet on s1", "rollback")
	w.do("finish")
	w.Shards["s1"].Exec(toCents)
	require.Equal(t, 15000.0, w.price("s2"))
	require.Empty(t, w.dump("s1", "things"))
	w.RequireRight()
}
