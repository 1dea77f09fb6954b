package assumptions_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// typeCase is a table whose column v has a value, and a change that alters how the value is printed. Each case has a
// schema of its own, which starts with the enum e and the composite c.
type typeCase struct{ name, types, column, value, change string }

const relabel = `ALTER TYPE e RENAME VALUE 'a' TO 'z'`

var typeCases = []typeCase{
	{"added", ``, `c`, `(1,a)`, `ALTER TYPE c ADD ATTRIBUTE extra int`},
	{"dropped", ``, `c`, `(1,a)`, `ALTER TYPE c DROP ATTRIBUTE n`},
	{"replaced", ``, `c`, `(1,a)`, `ALTER TYPE c DROP ATTRIBUTE e, ADD ATTRIBUTE e e`},
	{"undone", ``, `c`, `(1,a)`, `ALTER TYPE c ADD ATTRIBUTE x int; UPDATE t SET v = '(2,a,3)';
		ALTER TYPE c DROP ATTRIBUTE x`},
	{"in_composite", ``, `c`, `(1,a)`, relabel},
	{"in_range", `CREATE TYPE r AS RANGE (subtype = e)`, `r`, `[a,b]`, relabel},
	{"in_multirange", `CREATE TYPE r AS RANGE (subtype = e)`, `r_multirange`, `{[a,b]}`, relabel},
	{"in_arrays", `CREATE DOMAIN d AS e[]`, `d[]`, `{"{a}"}`, relabel},
	{"deep", `CREATE DOMAIN d AS c[]; CREATE TYPE o AS (d d)`, `o[]`, `{"(\"{\"\"(1,a)\"\"}\")"}`,
		`ALTER TYPE c ADD ATTRIBUTE extra int`},
	{"row_type", `CREATE TABLE other (n int)`, `other`, `(1)`, `ALTER TABLE other ADD extra int`},
	{"fleeting", ``, `e`, `a`, `UPDATE t SET v = 'new'; ALTER TYPE e RENAME VALUE 'new' TO 'newer'`},
	{"fleeting_element", ``, `e[]`, `{a}`, `UPDATE t SET v = '{a,new}'; ALTER TYPE e RENAME VALUE 'new' TO 'newer'`},
	{"fleeting_part", ``, `c`, `(1,a)`, `UPDATE t SET v = '(1,new)'; ALTER TYPE e RENAME VALUE 'new' TO 'newer'`},
	{"fleeting_reused", ``, `e`, `a`, `UPDATE t SET v = 'new'; ALTER TYPE e RENAME VALUE 'new' TO 'newer';
		ALTER TYPE e ADD VALUE 'new'`},
}

func TestEveryChangeOfATypeThatAltersPrintedValuesIsAGap(t *testing.T) {
	t.Parallel()
	harmless := []typeCase{
		{"label", ``, `e`, `a`, `UPDATE t SET v = 'new'`},
		{"labels", ``, `e[]`, `{a}`, `UPDATE t SET v = '[0:2]={new,NULL,"x, \"y"}'`},
		{"attribute", ``, `c`, `(1,a)`, `ALTER TYPE c RENAME ATTRIBUTE n TO m`},
	}
	all := slices.Concat(harmless, typeCases)
	var schema, tables, indexes string
	for _, c := range all {
		schema += fmt.Sprintf(`CREATE SCHEMA %s; SET LOCAL search_path = %[1]s;
			CREATE TYPE e AS ENUM ('a', 'b', 'x, "y'); CREATE TYPE c AS (n int, e e); %s;
			CREATE TABLE t (id int PRIMARY KEY, v %s); INSERT INTO t VALUES (1, '%s');`,
			c.name, c.types, c.column, c.value)
		tables += c.name + ".t: {shard_key: id}, "
		indexes += fmt.Sprintf("%s: {table: %[1]s.t, columns: [id], include: [v]}, ", c.name)
	}
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(1), Stores: 1, Schema: schema, Tables: "{" + tables + "}", Indexes: "{" + indexes + "}",
	})
	r.Set("audit", "{rows_per_second: 0}")
	r.Must("setup")
	s1, api, capture := r.Shards["s1"], r.Start("--roles", "gsi,api"), r.Start("--roles", "capture")
	r.Wait()
	loads := rig.Value[int](s1, `SELECT max(id) FROM shardstream_`+r.Name+`.backfills`)
	change := func(usingNewLabel bool) {
		for _, c := range all {
			if strings.Contains(c.change, "new") != usingNewLabel {
				continue
			}
			if usingNewLabel {
				s1.Exec(`ALTER TYPE ` + c.name + `.e ADD VALUE 'new'`)
			}
			s1.Exec(`SET LOCAL search_path = ` + c.name + `;` + c.change)
		}
	}
	change(false)
	r.Wait()
	capture.Stop() // so that it cannot look between a label's addition and its renaming
	change(true)
	r.Start("--roles", "capture")
	r.Wait()

	backfilled := rig.Column[string](s1, `SELECT table_name FROM shardstream_`+r.Name+`.backfills WHERE id > $1`, loads)
	for _, c := range harmless {
		assert.NotContains(t, backfilled, c.name+".t")
	}
	for _, c := range typeCases {
		assert.Contains(t, backfilled, c.name+".t")
		published := fmt.Sprint(lookupAfterWrites(r, api, c.name, "1").Include["v"])
		printed := rig.Value[string](s1, `SELECT v::text FROM `+c.name+`.t`)
		if strings.HasSuffix(c.column, "[]") {
			printed = fmt.Sprint(rig.Value[[]string](s1, `SELECT v::text[] FROM `+c.name+`.t`))
		}
		assert.Equal(t, printed, published, c.name)
	}
}

func TestADroppedDomainLeavesItsColumnsTypeAlone(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(1), Stores: 1, Tables: `{u: {shard_key: k}}`,
		Schema: `CREATE DOMAIN amount AS int; CREATE DOMAIN price AS numeric(8,2); CREATE DOMAIN tally AS int;
			CREATE DOMAIN code AS int;
			CREATE TABLE u (k int, id code, n amount NOT NULL, p price, list tally[], PRIMARY KEY (k, id));
			INSERT INTO u VALUES (1, 1, 9, 9, '{9}'), (1, 2, 1, 1, '{1}')`,
	})
	r.Set("audit", "{rows_per_second: 0}")
	r.WithAnalytics(nil, `{u: {}}`)
	r.Must("setup")
	r.Start("--roles", "gsi,analytics")
	capture := r.Start("--roles", "capture")
	r.Wait()
	types := func() []rig.Row {
		return r.Analytics(`SELECT toTypeName(id), toTypeName(n), toTypeName(p), toTypeName(list) FROM ` +
			r.View("u") + ` LIMIT 1`)
	}
	before := types()
	for i, migration := range []string{
		`UPDATE u SET n = 10 WHERE id = 2; ALTER TABLE u ALTER n TYPE int; DROP DOMAIN amount`,
		`UPDATE u SET p = 10 WHERE id = 2; ALTER TABLE u ALTER p TYPE numeric(8,2), ALTER list TYPE int[];
			DROP DOMAIN price, tally`,
		`UPDATE u SET id = 10 WHERE id = 2; ALTER TABLE u ALTER id TYPE int; DROP DOMAIN code`,
	} {
		// After the first, they are read by a process that has never seen the domains.
		if i > 0 {
			capture.Stop()
		}
		r.Shards["s1"].Exec(migration)
		if i > 0 {
			capture = r.Start("--roles", "capture")
		}
		r.RequireRight()
		require.Equal(t, before, types(), migration)
	}
}
