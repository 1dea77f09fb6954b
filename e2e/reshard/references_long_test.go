//go:build long

package reshard_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestForeignKeysToAReplicatedRowActOnEveryShardOrStopItsCopy(t *testing.T) {
	w := newTables(t, `
		CREATE TABLE countries (code text PRIMARY KEY, dial int UNIQUE);
		CREATE TABLE regions (id int PRIMARY KEY,
			country text REFERENCES countries ON DELETE CASCADE ON UPDATE CASCADE);
		CREATE TABLE things (id int PRIMARY KEY, tenant int NOT NULL, name text,
			country text REFERENCES countries ON DELETE CASCADE ON UPDATE CASCADE);
		CREATE TABLE parts (id int PRIMARY KEY, tenant int NOT NULL, thing int REFERENCES things ON DELETE CASCADE);
		CREATE TABLE phones (id int PRIMARY KEY,
			dial int REFERENCES countries (dial) ON DELETE SET NULL ON UPDATE CASCADE);
		CREATE TABLE taxes (id int PRIMARY KEY, region int REFERENCES regions ON DELETE RESTRICT);
		CREATE TABLE removed (id int);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
			AS 'BEGIN INSERT INTO removed VALUES (OLD.id); RETURN NULL; END';
		CREATE TRIGGER note AFTER DELETE ON things FOR EACH ROW EXECUTE FUNCTION note();
		INSERT INTO countries VALUES ('de', 49), ('fr', 33), ('vn', 84);
		INSERT INTO regions VALUES (1, 'de'), (2, 'vn')`,
		`{things: {shard_key: tenant}, parts: {shard_key: tenant},
		  countries: {reference: s1, replicate: true}, regions: {reference: s1, replicate: true}}`)
	s1, s2 := w.Shards["s1"], w.Shards["s2"]
	s2.Exec(`INSERT INTO things VALUES (1, 1, 'a', 'de'), (2, 1, 'b', 'fr'), (3, 1, 'c', 'vn');
		INSERT INTO parts VALUES (1, 1, 1); INSERT INTO phones VALUES (1, 49), (2, 33);
		INSERT INTO taxes VALUES (1, 2)`)
	running := w.up()
	copied := func() bool {
		return fmt.Sprint(w.dump("s1", "countries"), w.dump("s1", "regions")) ==
			fmt.Sprint(w.dump("s2", "countries"), w.dump("s2", "regions"))
	}
	replicate := func(change string) {
		s1.Exec(change)
		rig.Until(t, "s2 has "+change, copied)
	}
	replicate(`INSERT INTO countries VALUES ('us', 1)`)
	rig.Until(t, "the first load has ended", func() bool {
		return rig.Value[int](s2, `SELECT count(*) FROM shardstream__reference_`+w.Name+`.versions`) == 6
	})

	replicate(`DELETE FROM countries WHERE code = 'de'`)
	require.Equal(t, []string{"(2,1,b,fr)", "(3,1,c,vn)"}, w.dump("s2", "things"))
	require.Empty(t, w.dump("s2", "parts"))
	require.Equal(t, []string{"(1,)", "(2,33)"}, w.dump("s2", "phones"))
	require.Equal(t, []string{"(1)"}, w.dump("s2", "removed"))

	// A change of key arrives as a delete and an insert, and must delete nothing.
	replicate(`UPDATE countries SET code = 'x', dial = 330 WHERE code = 'fr';
		UPDATE countries SET code = 'fra' WHERE code = 'x'`)
	require.Equal(t, []string{"(2,1,b,fra)", "(3,1,c,vn)"}, w.dump("s2", "things"))
	require.Equal(t, []string{"(1,)", "(2,330)"}, w.dump("s2", "phones"))
	w.RequireRight()

	s1.Exec(`DELETE FROM regions WHERE id = 2`)
	rig.Until(t, "status names the rows", func() bool {
		outcome := w.Try("status")
		return outcome.Status == 1 && strings.Contains(outcome.Output(), "taxes_region_fkey")
	})
	require.Equal(t, []string{"(2,vn)"}, w.dump("s2", "regions"))
	s2.Exec(`DELETE FROM taxes`)
	rig.Until(t, "the copy follows", copied)

	// Nothing says what became of a row that a sweep removes, so no row goes with it.
	s1.Exec(`TRUNCATE countries CASCADE`)
	running.AwaitLog("to a row that countries no longer has")
	require.Len(t, w.dump("s2", "things"), 2)
}

func TestAConversionReachesAReplicatedRowOnceInEitherOrder(t *testing.T) {
	w := newTables(t, things+`CREATE TABLE plans (id int PRIMARY KEY, price int)`,
		"{things: {shard_key: tenant}, plans: {reference: s1, replicate: true}}")
	s1, s2 := w.Shards["s1"], w.Shards["s2"]
	s1.Exec(`INSERT INTO plans VALUES (1, 2)`)
	w.up()
	awaitCopy := func(row string) {
		rig.Until(t, "s2 has "+row, func() bool { return fmt.Sprint(w.dump("s2", "plans")) == "["+row+"]" })
	}
	awaitCopy("(1,2)")
	const convert = `ALTER TABLE plans ALTER price TYPE int USING price * 10`
	s1.Exec(convert)
	awaitCopy("(1,20)")
	s2.Exec(convert)
	awaitCopy("(1,20)")
	s2.Exec(convert)
	awaitCopy("(1,20)")
	s1.Exec(convert)
	awaitCopy("(1,200)")
}
