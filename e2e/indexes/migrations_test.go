package indexes_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

const caseless = `CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)`

// awaitRefusal waits, since an answer may be complete as of a moment before the migration.
func awaitRefusal(t *testing.T, api *rig.Process, index, key, detail string) {
	t.Helper()
	rig.Until(t, "the lookup is refused for "+detail, func() bool {
		answer := api.Lookup(index, key)
		return answer.Status == http.StatusServiceUnavailable && strings.Contains(answer.Body, detail)
	})
}

func TestAnIndexFollowsItsColumnToAnotherTypeOrSaysThatItCannot(t *testing.T) {
	t.Parallel()
	r := newRig(t, `CREATE EXTENSION citext; `+caseless+`; CREATE TYPE stage AS ENUM ('new', 'done');
		CREATE TABLE users (tenant int, id int, email text, stage stage, PRIMARY KEY (tenant, id))`, `{
		email: {table: users, columns: [email], unique: true},
		lowered: {table: users, columns: [email], normalize: [lower]},
		stages: {table: users, columns: [tenant], order_by: [stage]}}`)
	s1, s2 := r.Shards["s1"], r.Shards["s2"]
	s1.Exec(`INSERT INTO users VALUES (1, 1, 'Ann', 'done'), (1, 2, 'Cy', 'new')`)
	api := r.Up()
	requireRows(t, api, "email", "ann")
	requireStatus(t, http.StatusCreated, "reserved", claim(api, "email", "Bob", "", 7))
	lowered := r.EntriesTable("g1", "lowered")

	t.Log("to citext, which writes no row")
	s1.Exec(`ALTER TABLE users ALTER email TYPE citext`)
	require.Contains(t, r.Try("wait").Output(), "has a new type")
	awaitRefusal(t, api, "email", "ann", "has a new type")
	requireStatus(t, http.StatusServiceUnavailable, "paused", claim(api, "email", "ann", "", 8))
	require.Equal(t, []string{"1"}, rowsOf(t, api.Lookup("email", "ann", "mode=scatter")))
	s2.Exec(`ALTER TABLE users ALTER email TYPE citext`)
	r.RequireRight()
	requireRows(t, api, "email", "ann", "1")
	requireStatus(t, http.StatusConflict, "taken", claim(api, "email", "ANN", "", 8))
	requireStatus(t, http.StatusConflict, "reserved", claim(api, "email", "bob", "", 8))
	require.Equal(t, lowered, r.EntriesTable("g1", "lowered"), "lower already stands for citext")

	t.Log("an enum gets a label in the middle")
	r.EachShard(`ALTER TYPE stage ADD VALUE 'paid' BEFORE 'done'`)
	s1.Exec(`INSERT INTO users VALUES (1, 3, NULL, 'paid')`)
	r.Wait()
	requireRows(t, api, "stages", "1", "2", "3", "1")

	t.Log("to a collation that no index can reproduce")
	r.EachShard(`ALTER TABLE users ALTER email TYPE text COLLATE caseless`)
	require.Contains(t, r.Try("wait").Output(), "nondeterministic collation caseless")
	awaitRefusal(t, api, "email", "dee", "name the normalisers")
	requireRows(t, api, "lowered", "aNN", "1")
	r.Set("gsi.indexes.email.normalize", "[lower]")
	r.Must("rebuild", "email")
	requireRows(t, api, "email", "aNN", "1")
}

func TestAnIndexThatMatchesPrintedTextIsRebuiltBySetupWhileItServes(t *testing.T) {
	t.Parallel()
	r := newRig(t, `CREATE TABLE prices (tenant int, id int, amount text, code uuid, PRIMARY KEY (tenant, id))`, `{
		amount: {table: prices, columns: [amount], unique: true}, code: {table: prices, columns: [code]}}`)
	r.Shards["s1"].Exec(`INSERT INTO prices VALUES (1, 1, '1.50', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11')`)
	r.Up().Stop()
	// The first release recorded no form, and took no notice of a column's type.
	for _, store := range r.Stores {
		store.Exec(`UPDATE shardstream__gsi_` + r.Name + `.indexes SET view = (view::jsonb - 'form')::json`)
	}
	r.EachShard(`ALTER TABLE prices ALTER amount TYPE numeric USING amount::numeric`)
	code := r.EntriesTable("g1", "code")
	api := r.Start()
	r.Wait()
	rig.Until(t, "the uuid is found in upper case", func() bool {
		return len(api.Lookup("code", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11").Matches) == 1
	})
	require.Contains(t, r.Try("status").Stdout, "amount matches printed text")
	requireStatus(t, http.StatusCreated, "reserved", claim(api, "amount", "2.0", "", 7))
	requireStatus(t, http.StatusCreated, "reserved", claim(api, "amount", "no number", "", 8))

	prober := api.Probe("amount")
	r.Must("setup")
	r.Wait()
	prober.RequireAllOK()
	requireRows(t, api, "amount", "1.5", "1")
	requireStatus(t, http.StatusConflict, "reserved", claim(api, "amount", "2", "", 9))
	require.Equal(t, code, r.EntriesTable("g1", "code"), "a uuid is stored as it was")
	require.NotContains(t, r.Try("status").Stdout, "printed text")
}

func TestCheckRefusesWhatAnIndexCannotReproduce(t *testing.T) {
	t.Parallel()
	r := newRig(t, `CREATE EXTENSION citext; `+caseless+`;
		CREATE TYPE stage AS ENUM ('new'); CREATE TYPE pair AS (a int);
		CREATE TABLE users (tenant int, id int, name text COLLATE caseless, area box, doc jsonb, stage stage, pair pair,
			email citext, at timestamptz, PRIMARY KEY (tenant, id));
		CREATE TABLE invites (tenant int, id int, email text, PRIMARY KEY (tenant, id))`, "{}")
	for index, cause := range map[string]string{
		`{table: users, columns: [name]}`:                          "nondeterministic collation caseless",
		`{table: users, columns: [area]}`:                          "whose = holds for different values",
		`{table: users, columns: [{column: id, each: true}]}`:      "each needs an array",
		`{table: users, columns: [{column: email, path: [a]}]}`:    "a path needs json",
		`{table: users, columns: [id], order_by: [doc]}`:           "cannot sort",
		`{table: users, columns: [id], order_by: [pair]}`:          "whose order is not known",
		`{table: users, columns: [id], where: {gone: null}}`:       `no captured column "gone"`,
		`{table: users, columns: [id], where: {stage: nwe}}`:       `no label "nwe"`,
		`{table: users, columns: [id], where: {stage: {gt: new}}}`: "list its values",
		`{table: users, columns: [id], where: {at: {gt: now}}}`:    "no plain value of type timestamptz",
		`{table: users, columns: [id], where: {name: ann}}`:        "test it only for null",

		`{from: [{table: users, columns: [email]}, {table: invites, columns: [email]}]}`: "compare differently",
	} {
		r.Set("gsi.indexes.wrong", "%s", index)
		outcome := r.Try("setup")
		require.NotZero(t, outcome.Status, index)
		require.Contains(t, outcome.Output(), cause, index)
	}
}

func TestAFilterFollowsItsColumnToCitextAndPausesWhenItsLabelIsRenamed(t *testing.T) {
	t.Parallel()
	r := newRig(t, `CREATE EXTENSION citext; CREATE TYPE stage AS ENUM ('live', 'off');
		CREATE TABLE users (tenant int, id int, email text, stage stage, plan text, PRIMARY KEY (tenant, id))`, `{
		live: {table: users, columns: [email], unique: true, where: {stage: live}},
		paying: {table: users, columns: [email], where: {plan: paid}}}`)
	r.Shards["s1"].Exec(`INSERT INTO users VALUES (1, 1, 'ann', 'live', 'PAID')`)
	api := r.Up()
	requireRows(t, api, "paying", "ann")
	r.EachShard(`ALTER TABLE users ALTER plan TYPE citext`)
	r.Wait()
	requireRows(t, api, "paying", "ann", "1")

	r.EachShard(`ALTER TYPE stage RENAME VALUE 'off' TO 'closed'`)
	r.Wait()
	requireRows(t, api, "live", "ann", "1")
	for _, mend := range []func(){
		func() { r.EachShard(`ALTER TYPE stage RENAME VALUE 'active' TO 'live'`) },
		func() { r.Set("gsi.indexes.live.where", "{stage: active}"); r.Must("rebuild", "live") },
	} {
		r.EachShard(`ALTER TYPE stage RENAME VALUE 'live' TO 'active'`)
		awaitRefusal(t, api, "live", "bob", "no longer has the label")
		requireStatus(t, http.StatusServiceUnavailable, "paused", claim(api, "live", "ann", "", 8))
		mend()
		rig.Until(t, "the row is back", func() bool { return len(api.Lookup("live", "ann").Matches) == 1 })
	}
}
