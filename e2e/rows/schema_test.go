package rows_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestOldRowsGetTheValuesThatAMigrationGivesThem(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{
		Schema: `CREATE TYPE mood AS ENUM ('sad', 'glad');` + itemsSchema +
			`ALTER TABLE items ADD mood mood DEFAULT 'sad', ADD cents int DEFAULT 5`,
		Tables: itemsTable, Indexes: `{by_email: {table: items, columns: [email], include: [note, mood, cents]}}`,
	}).onEveryTarget()
	p.fill("items", 20)
	p.Up()

	p.s2.Exec(`ALTER TABLE items ADD luck float DEFAULT random()`)
	p.step(p.s1, `ALTER TABLE items ADD plan text DEFAULT 'free'`)
	require.Len(t, p.Documents("items", `{"term": {"plan.keyword": "free"}}`), 20)
	p.s2.Exec(`ALTER TABLE items ALTER cents TYPE bigint USING cents * 100`)
	p.step(p.s1, `ALTER TABLE items ALTER email TYPE text USING upper(email)`)
	p.s2.Exec(`ALTER TABLE items DROP note, ADD note text DEFAULT 'another column'`)
	p.step(p.s1, `ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'`)
}

func TestTargetsFollowAMigrationOneShardAtATime(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{
		Schema: itemsSchema + `ALTER TABLE items ADD size int DEFAULT 1, ADD price numeric(6,2) DEFAULT 1.5,
			ADD colour text DEFAULT 'red', ADD legacy text DEFAULT 'x'`,
		Tables: itemsTable,
		Indexes: `{by_email: {table: items, columns: [email], include: [size]},
			by_note: {table: items, columns: [note]}}`,
	}).onEveryTarget()
	p.fill("items", 20)
	capture, api := p.upSeparately()
	migration := []string{
		`ALTER TABLE items ADD added text`, `UPDATE items SET added = 'set' WHERE id = 1`,
		`ALTER TABLE items RENAME colour TO color`, `UPDATE items SET color = 'blue' WHERE id = 2`,
		`ALTER TABLE items ALTER size TYPE bigint, ALTER price TYPE numeric(14,4)`,
		`UPDATE items SET size = 5e9, price = 1234567.8901 WHERE id = 3`,
		`ALTER TABLE items DROP legacy`, `DELETE FROM items WHERE id = 4`,
	}
	for i := 0; i < len(migration); i += 2 {
		p.s2.Exec(`UPDATE items SET size = size + 1 WHERE id > 15`)
		p.step(p.s1, migration[i:i+2]...)
	}
	capture.Stop()
	for _, sql := range migration {
		p.s2.Exec(sql)
	}
	p.startCapture()
	p.RequireRight()

	t.Log("dropping an indexed column pauses that index alone")
	p.s1.Exec(`ALTER TABLE items DROP note; INSERT INTO items (tenant, id, email) VALUES (1, 100, 'late')`)
	report := p.awaitProblem("by_note")
	require.Contains(t, report, `"note"`)
	require.NotContains(t, report, "by_email")
	require.Equal(t, http.StatusServiceUnavailable, api.Lookup("by_note", "nobody").Status)
	rig.Until(t, "the other index has the new row", func() bool {
		answer := api.Lookup("by_email", "late")
		return answer.Complete && len(answer.Matches) == 1
	})
	waited := p.Try("wait")
	require.Equal(t, 1, waited.Status)
	require.Contains(t, waited.Stderr, "by_note")
	p.s1.Exec(`ALTER TABLE items ADD note text DEFAULT 'back'`)
	p.awaitResumed()
}

func TestChangesUndoneBetweenTwoLooksAtTheCatalogueLeaveNoTrace(t *testing.T) {
	t.Parallel()
	tables := []string{"renamed", "swapped", "readded", "relabelled"}
	schema := `CREATE TYPE mood AS ENUM ('sad');`
	for _, table := range tables {
		schema += `CREATE TABLE ` + table + ` (tenant int NOT NULL, id int PRIMARY KEY, email text, note text);`
	}
	p := newPipeline(t, rig.Options{
		Servers: rig.Shards(1), Schema: schema + `ALTER TABLE relabelled ADD mood mood DEFAULT 'sad'`,
		Tables: `{renamed: {shard_key: tenant}, swapped: {shard_key: tenant},
			readded: {shard_key: tenant}, relabelled: {shard_key: tenant}}`,
		Indexes: `{by_email: {table: renamed, columns: [email]}}`,
	}).onEveryTarget()
	for _, table := range tables {
		p.fill(table, 5)
	}
	p.Up()
	// One transaction has no moment between its statements at which capture could look.
	const swap = `ALTER TABLE swapped RENAME email TO spare; ALTER TABLE swapped RENAME note TO email;
		ALTER TABLE swapped RENAME spare TO note;`
	p.s1.Exec(`
		ALTER TABLE renamed RENAME email TO mail; UPDATE renamed SET mail = 'changed' WHERE id = 1;
		ALTER TABLE renamed RENAME mail TO email;
		` + swap + `INSERT INTO swapped VALUES (1, 100, 'an email', 'a note');` + swap + `
		ALTER TABLE readded ADD extra text; UPDATE readded SET extra = 'gone'; ALTER TABLE readded DROP extra;
		ALTER TABLE readded ADD extra text;
		ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'; UPDATE relabelled SET note = 'x';
		ALTER TYPE mood RENAME VALUE 'blue' TO 'sad'`)
	rig.Until(t, "the index has resumed", func() bool { return p.Try("wait").Status == 0 })
	p.RequireRight()
}

func TestTableIsFollowedThroughANewKeyAndThroughBeingReplaced(t *testing.T) {
	t.Parallel()
	const create = `CREATE SCHEMA app; CREATE TABLE app.items (tenant int NOT NULL, id int PRIMARY KEY,
		email text NOT NULL, note text);`
	p := newPipeline(t, rig.Options{
		Servers: rig.Shards(1), Schema: create,
		Tables:  `{app.items: {shard_key: tenant}}`,
		Indexes: `{by_email: {table: app.items, columns: [email], include: [note]}}`,
	}).onEveryTarget()
	p.fill("app.items", 20)
	p.Up()

	p.step(p.s1, `DROP SCHEMA app CASCADE`)
	p.step(p.s1, create+`INSERT INTO app.items VALUES (1, 1, 'second table')`)
	p.step(p.s1, `ALTER SCHEMA app RENAME TO retired;`+create+
		`INSERT INTO app.items VALUES (1, 2, 'third table'), (1, 3, 'other')`,
		`UPDATE retired.items SET note = 'not captured'`)

	p.step(p.s1, `ALTER TABLE app.items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (id, email);
		UPDATE app.items SET note = 'at once'`)
	p.step(p.s1, `INSERT INTO app.items VALUES (1, 2, 'same id')`, `DELETE FROM app.items WHERE id = 3`)
}

func TestGeneratedColumnIsRightOrPlainlyLeftOut(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{
		Servers: rig.Shards(1), Tables: itemsTable, Indexes: itemsIndex,
		Schema: itemsSchema + `ALTER TABLE items ADD loud text GENERATED ALWAYS AS (upper(note)) STORED`,
	})
	p.WithAnalytics(nil, "{items: {}}")
	p.fill("items", 10)
	check := p.Try("check").Output()
	p.Up()
	p.step(p.s1, `UPDATE items SET note = 'quiet' WHERE id = 1`, `DELETE FROM items WHERE id = 2`,
		`ALTER TABLE items ADD twice int GENERATED ALWAYS AS (id * 2) STORED`, `UPDATE items SET id = 100 WHERE id = 3`)
	row := p.Analytics(`SELECT * FROM ` + p.View("items") + ` WHERE id = 1`)[0]
	if version(p.s1) < 18 {
		require.Contains(t, check, `generated column "loud" is left out`)
		require.NotContains(t, row, "loud")
		p.step(p.s1, `ALTER TABLE items ALTER loud DROP EXPRESSION`)
		return
	}
	require.Equal(t, "QUIET", row["loud"])
	p.step(p.s1, `ALTER TABLE items ALTER loud SET EXPRESSION AS (note || '!')`)

	t.Log("A table with a virtual column can only be streamed by a key, which has to hold the shard key")
	p.s1.Exec(`ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (id),
		ADD half int GENERATED ALWAYS AS (id / 2) VIRTUAL`)
	require.Contains(t, p.awaitProblem("it has a virtual column"), "CREATE UNIQUE INDEX")
	rig.Until(t, "the application can update", func() bool {
		_, err := p.s1.Pool.Exec(t.Context(), `UPDATE items SET note = 'meanwhile'`)
		return err == nil
	})
	p.s1.Exec(`CREATE UNIQUE INDEX ON items (tenant, id)`)
	p.awaitResumed()
	p.step(p.s1, `UPDATE items SET email = 'by key' WHERE id = 1; DELETE FROM items WHERE id = 4`)
	p.step(p.s1, `ALTER TABLE items DROP half; DELETE FROM items WHERE id = 5`)
}
