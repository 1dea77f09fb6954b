package indexes_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/gsi/client"
)

const loginsSchema = `
	CREATE TABLE users (tenant int, id int, email text, name text, deleted_at timestamptz, PRIMARY KEY (tenant, id));
	CREATE TABLE invites (tenant int, id int, address varchar(80), PRIMARY KEY (tenant, id))`

func TestARowThatLeavesTheFilterFreesItsKeyAndOneThatEntersNeedsAClaim(t *testing.T) {
	for _, identity := range []string{"full", "key"} {
		t.Run(identity, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, loginsSchema,
				`{live: {table: users, columns: [email], unique: true, where: {deleted_at: null}}}`)
			r.Set("tables.users", "{shard_key: tenant, replica_identity: %s}", identity)
			s1, s2 := r.Shards["s1"], r.Shards["s2"]
			s1.Exec(`INSERT INTO users VALUES (1, 1, 'ann', '', NULL), (3, 3, 'ann', '', now())`)
			api := r.Up()
			requireRows(t, api, "live", "ann", "1")
			requireStatus(t, http.StatusConflict, "taken", claim(api, "live", "ann", "", 2))

			s1.Exec(`UPDATE users SET deleted_at = now()`)
			r.Wait()
			requireRows(t, api, "live", "ann")
			requireStatus(t, http.StatusCreated, "reserved", claim(api, "live", "ann", "", 1))
			s1.Exec(`UPDATE users SET name = 'still deleted'`)
			r.Wait()
			requireStatus(t, http.StatusConflict, "urn:shardstream:reserved", claim(api, "live", "ann", "", 2))
			s1.Exec(`UPDATE users SET deleted_at = NULL WHERE id = 1`)
			r.Wait()
			requireStatus(t, http.StatusOK, "confirmed", claim(api, "live", "ann", "", 1))

			s1.Exec(`UPDATE users SET deleted_at = now()`)
			r.Wait()
			requireStatus(t, http.StatusCreated, "reserved", claim(api, "live", "ann", "", 2))
			s2.Exec(`INSERT INTO users VALUES (2, 2, 'ann')`)
			t.Log("a migration changes who is in the filter, and writes no row to the log")
			s1.Exec(`UPDATE users SET email = 'bob' WHERE id = 3`)
			s1.Exec(`ALTER TABLE users ALTER deleted_at TYPE timestamptz USING CASE id WHEN 1 THEN deleted_at END`)
			r.RequireRight()
			requireRows(t, api, "live", "ann", "2")
			requireRows(t, api, "live", "bob", "3")
			r.Must("verify")
		})
	}
}

func TestOneKeyIsUniqueAcrossTwoTables(t *testing.T) {
	t.Parallel()
	const users = `table: users, columns: [email], where: {deleted_at: null}, include: [name]`
	r := newRig(t, loginsSchema, `{logins: {unique: true, normalize: [lower], `+users+`}}`)
	r.Set("audit.rows_per_second", "0")
	s1, s2 := r.Shards["s1"], r.Shards["s2"]
	s1.Exec(`INSERT INTO users VALUES (1, 1, 'Ann', 'A')`)
	s2.Exec(`INSERT INTO invites VALUES (2, 2, 'Bob')`)
	api := r.Up()
	requireStatus(t, http.StatusCreated, "reserved", claim(api, "logins", "cy", "", 3))

	t.Log("the index gets its second table, and keeps its claims")
	r.Set("gsi.indexes.logins",
		`{unique: true, normalize: [lower], from: [{%s}, {table: invites, columns: [address]}]}`, users)
	require.Contains(t, r.Try("setup").Output(), "rebuild gsi")
	r.Must("rebuild", "gsi", "--table", "users")
	requireRows(t, api, "logins", "ann", "users 1")
	requireRows(t, api, "logins", "bob", "invites 2")
	requireStatus(t, http.StatusBadRequest, "give the owner's table", claim(api, "logins", "dee", "", 3))
	requireStatus(t, http.StatusOK, "reserved", claim(api, "logins", "cy", "users", 3))
	requireStatus(t, http.StatusConflict, "urn:shardstream:reserved", claim(api, "logins", "cy", "invites", 3))
	requireStatus(t, http.StatusConflict, "taken", claim(api, "logins", "ANN", "invites", 1))
	requireStatus(t, http.StatusConflict, "taken", claim(api, "logins", "bob", "users", 2))
	s1.Exec(`INSERT INTO users VALUES (3, 3, 'Cy')`)
	r.Wait()
	requireStatus(t, http.StatusOK, "confirmed", claim(api, "logins", "cy", "public.users", 3))

	app := client.New(api.URL(), client.Options{})
	held, err := app.Claim(t.Context(), "logins", client.Key{"dee"}, client.Key{"4", "4"},
		client.ClaimOptions{Table: "invites"})
	require.NoError(t, err)
	require.NoError(t, app.Release(t.Context(), held))
	requireStatus(t, http.StatusCreated, "reserved", claim(api, "logins", "dee", "users", 4))

	t.Log("a write with no claim")
	s1.Exec(`INSERT INTO invites VALUES (1, 1, 'ann')`)
	r.RequireRight()
	requireRows(t, api, "logins", "ann", "invites 1", "users 1")
	require.Contains(t, r.Try("verify").Stdout, `invites {"tenant":"1","id":"1"} on s1`)
	s1.Exec(`TRUNCATE invites`)
	r.RequireRight()
	r.Must("verify")

	t.Log("one table's entries are lost")
	for name, store := range r.Stores {
		store.Exec(`TRUNCATE ` + r.PartTable(name, "logins", "users"))
	}
	require.NotEqual(t, http.StatusCreated, claim(api, "logins", "ann", "invites", 9).Status)
	if answer := api.Lookup("logins", "ann"); answer.Status == http.StatusOK {
		require.Len(t, answer.Matches, 1)
	}
	r.RequireRight()
	requireStatus(t, http.StatusConflict, "urn:shardstream:reserved", claim(api, "logins", "dee", "invites", 9))
	rig.Until(t, "status is clean", func() bool { return r.Try("status").Status == 0 })
}
