package indexes_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
)

// differential has a column of each type, on two shards and in a database that holds the rows of both.
type differential struct {
	*rig.Rig
	dice  *rand.Rand
	union *rig.Database
	api   *rig.Process
	// valid and invalid have each column's spellings, by whether Postgres reads them.
	valid, invalid [][]string
	// predicates has the SQL of each filtered index, by its name.
	predicates map[string]string
	answers    int
}

const groups, firstID, sampleRows = 2, 100, 60

func TestEachAnswerIsPostgressOverTheUnionOfTheShards(t *testing.T) {
	t.Parallel()
	seed, _ := strconv.ParseUint(os.Getenv("SEED"), 10, 64)
	t.Logf("SEED=%d", seed)
	d := newDifferential(t, seed)
	for id := range sampleRows / 2 {
		d.write(id)
	}
	d.api = d.Up()
	for id := range sampleRows {
		d.write(id) // the first half are updates
		d.exec(d.dice.IntN(10*sampleRows), `DELETE FROM samples WHERE id = $1`)
	}
	d.Wait()
	for n := range columnTypes {
		d.compareKeys(n)
		if columnTypes[n].traits&sorts != 0 {
			d.compareRanges(n)
		}
	}
	for index, predicate := range d.predicates {
		d.compare(index, "0", nil, `grp = 0 AND `+predicate+` ORDER BY id`)
	}
	t.Logf("%d answers", d.answers)
	verdict := rig.Decode[rig.Verdict](t, d.Try("verify", "--json").Stdout) // it fails for the duplicates
	require.Empty(t, verdict.Differences)
	require.Empty(t, verdict.Unverified)
}

func newDifferential(t *testing.T, seed uint64) *differential {
	schema := `CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad', 'glad');
		ALTER TYPE mood ADD VALUE 'so so' BEFORE 'glad';
		CREATE TABLE samples (tenant int, id int, grp int, tie int GENERATED ALWAYS AS (nullif(id % 3, 0)) STORED,
			PRIMARY KEY (tenant, id)`
	for n, c := range columnTypes {
		schema += fmt.Sprintf(", c%d %s", n, c.sql)
	}
	d := &differential{
		Rig: newRig(t, schema+")", "{}"), dice: rand.New(rand.NewPCG(seed, 0)), union: rig.NewDatabase(t, nil),
		predicates: map[string]string{},
	}
	d.union.Exec(schema + ")")
	indexes := []string{}
	for n, c := range columnTypes {
		d.sortSpellings(n)
		indexes = append(indexes, fmt.Sprintf("key%d: {table: samples, columns: [c%[1]d], unique: true}", n))
		if c.traits&sorts != 0 {
			indexes = append(indexes,
				fmt.Sprintf("order%d: {table: samples, columns: [grp], order_by: [c%[1]d, tie]}", n))
		}
		if c.traits&filters != 0 {
			name := fmt.Sprint("where", n)
			var condition string
			condition, d.predicates[name] = d.randomCondition(n)
			indexes = append(indexes,
				fmt.Sprintf("%s: {table: samples, columns: [grp], where: {c%d: %s}}", name, n, condition))
		}
	}
	d.Set("gsi.indexes", "{%s}", strings.Join(indexes, ", "))
	return d
}

// ask runs a query on the union, in the settings under which the index reads a spelling.
func (d *differential) ask(sql string, args ...any) (texts []string, err error) {
	err = d.union.WithPlainOutput(func(tx pgx.Tx) (err error) {
		texts, err = pg.Column[string](d.T.Context(), tx, sql, args...)
		return err
	})
	return append([]string{}, texts...), err
}

var modifier = regexp.MustCompile(`\(\d+\)`)

// valueSQL gives a spelling the type that Postgres gives a parameter which is compared with the nth column.
func valueSQL(n int, spelling string) string {
	name := strings.Replace(modifier.ReplaceAllString(columnTypes[n].sql, ""), "char", "bpchar", 1)
	return pg.Literal(spelling) + "::" + strings.Replace(name, "varbpchar", "text", 1)
}

func (d *differential) sortSpellings(n int) {
	c, spellings := columnTypes[n], columnTypes[n].spelled()
	if c.random != "" {
		random, err := d.ask(fmt.Sprintf(`SELECT format('%%s', (%s)::%s) FROM setseed($1), generate_series(1, 8)`,
			c.random, c.sql), d.dice.Float64())
		require.NoError(d.T, err)
		spellings = append(spellings, random...)
	}
	var valid, invalid []string
	for _, spelling := range spellings {
		if _, err := d.ask(`SELECT ` + valueSQL(n, spelling) + `::text`); err == nil {
			valid = append(valid, spelling)
		} else {
			invalid = append(invalid, spelling)
		}
	}
	d.valid, d.invalid = append(d.valid, valid), append(d.invalid, invalid)
}

func (d *differential) pick(among []string) string { return among[d.dice.IntN(len(among))] }

// sortedSQL is the nth column, or a value of it, as the index sorts it.
func sortedSQL(n int, value string) string {
	switch c := columnTypes[n]; {
	case c.sql == "public.citext":
		return "lower(" + value + `::text) COLLATE "C"`
	case c.traits&words != 0:
		return value + ` COLLATE "C"`
	}
	return value
}

var operators = map[string]string{"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}

func rangeSQL(n int, bound, spelling string) string {
	return sortedSQL(n, fmt.Sprint("c", n)) + operators[bound] + " " + sortedSQL(n, valueSQL(n, spelling))
}

func (d *differential) randomCondition(n int) (yaml, sql string) {
	plain := columnTypes[n].spelled()[:3]
	a, b, column := d.pick(plain), d.pick(plain), fmt.Sprint("c", n)
	conditions := [][2]string{
		{strconv.Quote(a), column + " = " + valueSQL(n, a)},
		{
			fmt.Sprintf("[%q, %q, null]", a, b),
			fmt.Sprintf("(%s IN (%s, %s) OR %[1]s IS NULL)", column, valueSQL(n, a), valueSQL(n, b)),
		},
		{fmt.Sprintf("{not: %q}", a), column + " <> " + valueSQL(n, a)},
		{"{not: null}", column + " IS NOT NULL"},
	}
	for _, bound := range lists.Keys(operators) {
		if columnTypes[n].sql != "public.mood" {
			conditions = append(conditions, [2]string{fmt.Sprintf("{%s: %q}", bound, a), rangeSQL(n, bound, a)})
		}
	}
	picked := conditions[d.dice.IntN(len(conditions))]
	return picked[0], picked[1]
}

// exec runs a statement about one row on its shard and on the union. Identities sort as the ids do.
func (d *differential) exec(row int, sql string) {
	for _, db := range []*rig.Database{d.Shards[fmt.Sprint("s", 1+row%2)], d.union} {
		require.NoError(d.T, db.WithPlainOutput(func(tx pgx.Tx) error {
			return pg.Exec(d.T.Context(), tx, sql, firstID+row)
		}))
	}
}

func (d *differential) write(row int) {
	var columns, values []string
	for n := range columnTypes {
		value := pg.Literal(d.pick(d.valid[n]))
		if d.dice.IntN(10) == 0 {
			value = "NULL"
		}
		columns, values = append(columns, fmt.Sprint("c", n)), append(values, value)
	}
	d.exec(row, fmt.Sprintf(`INSERT INTO samples VALUES ($1, $1, %d, DEFAULT, %s)
		ON CONFLICT (tenant, id) DO UPDATE SET (grp, %s) = (%[1]d, %[2]s)`,
		d.dice.IntN(groups), strings.Join(values, ", "), strings.Join(columns, ", ")))
}

// compare requires the rows that a condition with its order gives, through the index and through a scatter.
func (d *differential) compare(index, key string, parameters []string, condition string) (expected []string) {
	expected, err := d.ask(`SELECT samples.id::text AS row FROM samples WHERE ` + condition)
	require.NoError(d.T, err, condition)
	for _, mode := range modes {
		asked := slices.Concat(parameters, []string{mode, fmt.Sprint("limit=", 4+d.dice.IntN(20))})
		if d.dice.IntN(4) == 0 {
			asked = append(asked, "rows=true")
		}
		d.answers++
		assert.Equal(d.T, expected, walk(d.T, d.api, index, key, asked...), "%s %q: %s", index, asked, condition)
	}
	return expected
}

func (d *differential) compareKeys(n int) {
	index := fmt.Sprint("key", n)
	for i, spelling := range d.valid[n] {
		found := d.compare(index, spelling, nil, fmt.Sprintf("c%d = %s ORDER BY id", n, valueSQL(n, spelling)))
		if len(found) > 0 {
			requireStatus(d.T, http.StatusConflict, "urn:shardstream:taken", claim(d.api, index, spelling, "", i))
		}
	}
	for _, spelling := range d.invalid[n] {
		for _, mode := range modes {
			d.answers++
			answer := d.api.Lookup(index, spelling, mode)
			assert.Equal(d.T, http.StatusBadRequest, answer.Status,
				"%s %q %s", columnTypes[n].sql, spelling, answer.Body)
		}
		requireStatus(d.T, http.StatusBadRequest, "no value of type", claim(d.api, index, spelling, "", 1))
	}
}

func (d *differential) compareRanges(n int) {
	column := sortedSQL(n, fmt.Sprint("c", n))
	for round := range rig.Scale(6, 40) {
		group, order := strconv.Itoa(d.dice.IntN(groups)), []string{"asc", "desc"}[round%2]
		parameters, condition := []string{"order=" + order}, "grp = "+group
		for _, i := range d.dice.Perm(len(operators))[:min(round/2, 1+d.dice.IntN(2))] {
			bound, spelling := lists.Keys(operators)[i], d.pick(d.valid[n])
			parameters = append(parameters, parameter(bound, spelling))
			condition += " AND " + rangeSQL(n, bound, spelling)
		}
		if columnTypes[n].traits&words != 0 && round%3 == 2 {
			whole := []rune(d.pick(d.valid[n]))
			prefix := string(whole[:min(len(whole), 1+d.dice.IntN(2))])
			parameters = append(parameters, parameter("prefix", prefix))
			condition += fmt.Sprintf(" AND starts_with(%s::text, %s)",
				"("+column+")", sortedSQL(n, pg.Literal(prefix)))
		}
		d.compare(fmt.Sprint("order", n), group, parameters,
			fmt.Sprintf("%s ORDER BY %s %s, tie %[3]s, id %[3]s", condition, column, order))
	}
}
