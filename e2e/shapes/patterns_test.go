package shapes_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

const everyTable = `{"*": {}}`

// requireNote requires that status reports no problem, and has a note with all of these parts.
func requireNote(r *rig.Rig, parts ...string) {
	r.T.Helper()
	status := r.Must("status")
	for line := range strings.Lines(status) {
		found := strings.HasPrefix(line, "note")
		for _, part := range parts {
			found = found && strings.Contains(line, part)
		}
		if found {
			return
		}
	}
	r.T.Fatalf("no note has %q:\n%s", parts, status)
}

func requireNoView(r *rig.Rig, table string) {
	r.T.Helper()
	status, _ := r.AskSearch(http.MethodGet, "/"+r.Alias(table), "")
	require.Equal(r.T, http.StatusNotFound, status, "search has %s", table)
	require.Empty(r.T, r.Analytics(fmt.Sprintf("SELECT name FROM system.tables WHERE database = '%s' AND name = '%s'",
		r.Name, table)))
}

func requireNotInKafka(r *rig.Rig, text string) {
	r.T.Helper()
	for _, record := range r.Records() {
		require.NotContains(r.T, string(record.Value), text)
	}
}

func TestRestrictedColumnsStayOnTheShardThroughRenamesAndCopies(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(1), Stores: 1, Indexes: `{by_email: {table: customers, columns: [email]}}`,
		Schema: `CREATE TABLE customers (k int NOT NULL, id int PRIMARY KEY, email text, card text NOT NULL UNIQUE);
			CREATE TABLE private_log (id int PRIMARY KEY, line text) PARTITION BY RANGE (id);
			CREATE TABLE users (k int NOT NULL, id int PRIMARY KEY, name text, password text);
			CREATE TABLE members (k int NOT NULL, member int NOT NULL, invite text NOT NULL, UNIQUE (k, member));
			INSERT INTO members VALUES (1, 1, 'SECRET');
			CREATE TABLE vault (k int NOT NULL, id int PRIMARY KEY, pin text);
			CREATE TABLE notes (k int NOT NULL, id int PRIMARY KEY, body text);
			INSERT INTO customers VALUES (1, 1, 'a@example.com', 'SECRET');
			INSERT INTO users VALUES (1, 1, 'Ann', 'SECRET');
			INSERT INTO vault VALUES (1, 1, 'SECRET');
			INSERT INTO notes VALUES (1, 1, 'plain')`,
		Tables: `{"*": {shard_key: k}, customers: {shard_key: k, only: [email]},
			users: {shard_key: k, exclude: [password]}, members: {shard_key: k, only: []},
			vault: {skip: true}, "private_*": {skip: true}}`,
	})
	shard := r.Shards["s1"]
	r.Up()
	for _, migration := range []string{
		`ALTER TABLE customers ADD iban text DEFAULT 'SECRET'; UPDATE customers SET card = 'SECRET 2'`,
		`CREATE TABLE users_backup (LIKE users INCLUDING ALL); INSERT INTO users_backup SELECT * FROM users`,
		`CREATE TABLE customers_new (LIKE customers INCLUDING ALL); INSERT INTO customers_new SELECT * FROM customers`,
		`ALTER TABLE vault RENAME TO safe; UPDATE safe SET pin = 'SECRET 2'`,
		`CREATE TABLE log_1 PARTITION OF private_log FOR VALUES FROM (0) TO (9);
			INSERT INTO private_log VALUES (1, 'SECRET');
			CREATE TABLE private_key (id int PRIMARY KEY, pem text); INSERT INTO private_key VALUES (1, 'SECRET')`,
		`ALTER TABLE private_log DETACH PARTITION log_1; ALTER TABLE private_key RENAME TO old_key`,
		`CREATE TABLE safe_copy (LIKE safe INCLUDING ALL); INSERT INTO safe_copy SELECT * FROM safe;
			CREATE TABLE cards (id int PRIMARY KEY, card text); INSERT INTO cards SELECT id, card FROM customers`,
		`ALTER TABLE notes ADD password text; UPDATE notes SET password = 'SECRET', body = 'edited'`,
		`ALTER TABLE users RENAME TO people; ALTER TABLE people RENAME password TO pw; UPDATE people SET name = 'Anne';
			CREATE TABLE logins (id int PRIMARY KEY, pw text); INSERT INTO logins SELECT id, pw FROM people`,
		`CREATE UNIQUE INDEX ON members (invite); UPDATE members SET member = 2`,
		`CREATE TABLE innocent (k int, id int PRIMARY KEY, email text); INSERT INTO innocent VALUES (1, 1, 'plain')`,
		`ALTER TABLE people RENAME TO users_old; CREATE TABLE users (k int NOT NULL, id int PRIMARY KEY, password text);
			UPDATE users_old SET name = 'Annie'`,
	} {
		shard.Exec(migration)
		r.Wait()
	}
	requireNotInKafka(r, "SECRET")
	requireNote(r, "users_backup", `"password"`, "shardstream setup")
	requireNote(r, "customers_new", `"card"`)
	requireNote(r, "safe", "vault")
	requireNote(r, "notes", `"password"`)
	require.NotEmpty(t, r.Changes("innocent"))
	notes := r.Changes("notes")
	require.Equal(t, "edited", notes[len(notes)-1].After["body"])

	t.Log("A unique column that is kept back does not become the key")
	shard.Exec(`ALTER TABLE customers DROP CONSTRAINT customers_pkey`)
	require.Contains(t, r.Try("wait", "--timeout", rig.Timeout.String()).Stderr, `its key column "card" is excluded`)
	shard.Exec(`ALTER TABLE customers ADD PRIMARY KEY (id)`)

	t.Log("Setup publishes what the file then allows")
	shard.Exec(`DROP TABLE customers_new, safe_copy, cards, logins; UPDATE notes SET password = 'harmless'`)
	r.Set("tables.users_backup", `{shard_key: k, exclude: [password]}`)
	r.Must("setup")
	r.Wait()
	rig.Until(t, "the running process has reloaded the file", func() bool { return len(r.Changes("users_backup")) > 0 })
	r.Wait()
	notes = r.Changes("notes")
	require.Equal(t, "harmless", notes[len(notes)-1].After["password"])
	requireNotInKafka(r, "SECRET")
}

func TestATableAndItsPartitionCannotBothBeListed(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(1), Stores: 1, Indexes: `{by_email: {table: u, columns: [email]}}`,
		Schema: `CREATE TABLE u (k int NOT NULL, id int, email text, PRIMARY KEY (k, id)) PARTITION BY LIST (k);
			CREATE TABLE u1 PARTITION OF u FOR VALUES IN (1);
			CREATE TABLE u2 (LIKE u INCLUDING ALL);
			INSERT INTO u2 VALUES (2, 1, 'attached@example.com')`,
		Tables: `{u: {shard_key: k}, u1: {shard_key: k}}`,
	})
	refusal := r.Try("check")
	require.Equal(t, 1, refusal.Status)
	require.Contains(t, refusal.Output(), "table u1: it is a partition of u")

	t.Log("A pattern takes the parent alone, also when a table that it had becomes a partition")
	r.Set("tables", `{"*": {shard_key: k}}`)
	r.Up()
	r.Shards["s1"].Exec(`ALTER TABLE u ATTACH PARTITION u2 FOR VALUES IN (2);
		INSERT INTO u VALUES (1, 1, 'a@example.com'), (2, 2, 'b@example.com')`)
	r.RequireRight()
	r.Shards["s1"].Exec(`INSERT INTO u VALUES (2, 3, 'c@example.com')`)
	r.RequireRight()
	require.Len(t, r.IndexEntries("by_email"), 4)
	require.Empty(t, r.Changes("u1"))
}
