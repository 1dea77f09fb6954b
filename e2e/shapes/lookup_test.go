package shapes_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/gsi/client"
)

// lookupApp asks a running pipeline through the Go client.
type lookupApp struct {
	*client.Client
	t   *testing.T
	rig *rig.Rig
}

// lookupRig has even keys on s1 and odd ones on s2, and an index on email named after each table given.
func lookupRig(t *testing.T, schema, tables string, indexed ...string) *rig.Rig {
	t.Helper()
	t.Parallel()
	r := rig.New(t, rig.Options{Schema: schema, Tables: tables, Stores: 1})
	r.Set("api.scatter", "true")
	r.Set("placement", "{modulo: {shards: [s1, s2]}}")
	for _, table := range indexed {
		r.Set("gsi.indexes."+table, "{table: %s, columns: [email], unique: true}", table)
	}
	return r
}

func lookupConnect(t *testing.T, r *rig.Rig, api *rig.Process) lookupApp {
	return lookupApp{client.New(api.URL(), client.Options{}), t, r}
}

func (a lookupApp) in(t *testing.T) lookupApp {
	a.t = t
	return a
}

// write commits on a shard, and gives the token.
func (a lookupApp) write(shard, sql string) client.Token {
	a.t.Helper()
	a.rig.Shards[shard].Exec(sql)
	token, err := client.TakeToken(a.t.Context(), shard, a.rig.Shards[shard].Pool)
	require.NoError(a.t, err)
	return token
}

// walk gives each match as "shard shard_key id".
func (a lookupApp) walk(index, key string, q client.Query) (found []string) {
	a.t.Helper()
	ctx, cancel := lookupDeadline(a.t)
	defer cancel()
	for match, err := range a.All(ctx, index, client.Key{key}, q) {
		require.NoError(a.t, err, "%+v", q)
		if match.NoShardKey {
			match.ShardKey = "null"
		}
		if q.Rows {
			require.Contains(a.t, string(match.Row), fmt.Sprintf("%q", key))
		}
		found = append(found, match.Shard+" "+match.ShardKey+" "+match.Key["id"])
	}
	return found
}

// requireFound asks in every way, after all that is committed.
func (a lookupApp) requireFound(index, key string, want ...string) {
	a.t.Helper()
	after := []client.Token{a.write("s1", "SELECT"), a.write("s2", "SELECT")}
	for _, q := range []client.Query{
		{}, {Rows: true}, {Limit: 1}, {Scatter: true}, {Scatter: true, Rows: true, Limit: 1},
	} {
		q.After = after
		require.Equal(a.t, want, a.walk(index, key, q), "%+v", q)
	}
}

func (a lookupApp) claim(index, key, shard string, owner ...string) (client.Claim, error) {
	ctx, cancel := lookupDeadline(a.t)
	defer cancel()
	return a.Claim(ctx, index, client.Key{key}, owner, client.ClaimOptions{Shard: shard, TTL: time.Hour})
}

// requireHeldByItsWriter releases a claim while a transaction has written under it. The key must not come free.
func (a lookupApp) requireHeldByItsWriter(claim client.Claim, shard, write string, rival ...string) {
	a.t.Helper()
	tx, err := a.rig.Shards[shard].Pool.Begin(a.t.Context())
	require.NoError(a.t, err)
	defer func() { _ = tx.Rollback(a.t.Context()) }()
	_, err = tx.Exec(a.t.Context(), write)
	require.NoError(a.t, err)
	require.NoError(a.t, a.Release(a.t.Context(), claim))
	_, err = a.claim(claim.Index, claim.Key[0], "", rival...)
	require.ErrorIs(a.t, err, client.ErrReserved)
	require.NoError(a.t, tx.Commit(a.t.Context()))
	rig.Until(a.t, "the key is taken", func() bool {
		_, err = a.claim(claim.Index, claim.Key[0], "", rival...)
		require.Error(a.t, err)
		return errors.Is(err, client.ErrTaken)
	})
}

func lookupDeadline(t *testing.T) (context.Context, context.CancelFunc) {
	return context.WithTimeout(t.Context(), time.Minute)
}

func TestLookupsNameTheRowsOfEveryShape(t *testing.T) {
	r := lookupRig(t, `
		CREATE TABLE files (id int PRIMARY KEY, email text);
		CREATE TABLE optional (id int PRIMARY KEY, k text, email text);
		CREATE TABLE keyless (k int NOT NULL, id text NOT NULL, email text, UNIQUE (k, id));
		CREATE TABLE children (k int, id int, email text, PRIMARY KEY (k, id));
		CREATE TABLE renamed (LIKE children INCLUDING ALL);
		CREATE TABLE recolumned (LIKE children INCLUDING ALL)`,
		`{"*": {shard_key: k}, renamed: {shard_key: k}}`,
		"files", "optional", "keyless", "children", "renamed", "recolumned", "partial")
	s1, s2 := r.Shards["s1"], r.Shards["s2"]
	s2.Exec(`CREATE TABLE partial (LIKE children INCLUDING ALL); INSERT INTO partial VALUES (1, 1, 'a')`)
	r.EachShard(`INSERT INTO files VALUES (1, 'a'); INSERT INTO optional VALUES (1, NULL, 'a')`)
	for k, shard := range []*rig.Database{s1, s2} {
		for _, table := range []string{"renamed", "recolumned"} {
			shard.Exec(`INSERT INTO `+table+` VALUES ($1, 1, 'a')`, k)
		}
	}
	api := r.Up()
	app := lookupConnect(t, r, api)

	t.Run("local rows", func(t *testing.T) {
		app := app.in(t)
		app.requireFound("files", "a", "s1 null 1", "s2 null 1")
		require.Contains(t, api.Lookup("files", "a").Body, `{"shard":"s2","shard_key":null,"key":{"id":"1"}`)
		s1.Exec(`DELETE FROM files`)
		app.requireFound("files", "a", "s2 null 1")
	})
	t.Run("claims for local rows", func(t *testing.T) {
		app := app.in(t)
		claim, err := app.claim("files", "b", "s1", "7")
		require.NoError(t, err)
		_, err = app.claim("files", "b", "s2", "7")
		require.ErrorIs(t, err, client.ErrReserved)
		for _, misnamed := range [][]string{
			{"files", "", "7"}, {"files", "s9", "7"}, {"children", "s1", "7"}, {"optional", "", "7"},
		} {
			_, err = app.claim(misnamed[0], "c", misnamed[1], misnamed[2:]...)
			require.ErrorIs(t, err, client.ErrBadRequest, misnamed)
		}
		shards, err := client.ShardsFromFile(r.ConfigPath())
		require.NoError(t, err)
		router, err := client.NewRouter(t.Context(), app.Client, client.RouterOptions{Shards: shards})
		require.NoError(t, err)
		defer router.Close()
		token, err := router.WriteShard(t.Context(), "s1", func(tx pgx.Tx) error {
			_, err := tx.Exec(t.Context(), `INSERT INTO files VALUES (7, 'b')`)
			return errors.Join(err, claim.Check(t.Context(), tx))
		})
		require.NoError(t, err)
		require.NoError(t, router.ReadShard(t.Context(), "s1", token, func(conn *pgx.Conn) error {
			return conn.QueryRow(t.Context(), `SELECT FROM files WHERE id = 7`).Scan()
		}))
		claim, err = app.claim("files", "b", "s1", "7")
		require.NoError(t, err)
		require.True(t, claim.Confirmed)
		_, err = app.claim("files", "b", "s2", "7")
		require.ErrorIs(t, err, client.ErrTaken)
	})
	t.Run("a row gains and loses its shard key", func(t *testing.T) {
		app := app.in(t)
		app.requireFound("optional", "a", "s1 null 1", "s2 null 1")
		s1.Exec(`UPDATE optional SET k = '2'; INSERT INTO optional VALUES (2, '', 'a'), (3, '\@s1', 'a')`)
		app.requireFound("optional", "a", "s1 2 1", "s1  2", "s2 null 1", `s1 \@s1 3`)
		s1.Exec(`UPDATE optional SET k = NULL WHERE id = 1; DELETE FROM optional WHERE id > 1`)
		app.requireFound("optional", "a", "s1 null 1", "s2 null 1")
	})
	t.Run("a unique index is the row key", func(t *testing.T) {
		s2.Exec(`INSERT INTO keyless VALUES (1, 'x:y', 'a')`)
		app.in(t).requireFound("keyless", "a", "s2 1 x:y")
	})
	t.Run("a table is on only some shards", func(t *testing.T) {
		app := app.in(t)
		app.requireFound("partial", "a", "s2 1 1")
		app.requireFound("partial", "nobody")
		s1.Exec(`CREATE TABLE partial (LIKE children INCLUDING ALL); INSERT INTO partial VALUES (2, 1, 'a')`)
		app.requireFound("partial", "a", "s2 1 1", "s1 2 1")
	})
	t.Run("rows are not where the placement says", func(t *testing.T) {
		app := app.in(t)
		s1.Exec(`INSERT INTO children VALUES (1, 1, 'astray'), (3, 1, 'first')`)
		s2.Exec(`INSERT INTO children VALUES (3, 1, 'second')`)
		app.requireFound("children", "astray", "s1 1 1")
		app.requireFound("children", "first", "s1 3 1")
		app.requireFound("children", "second", "s2 3 1")
		s1.Exec(`DELETE FROM children`)
	})
	t.Run("the application moves a tenant", func(t *testing.T) {
		app := app.in(t)
		s1.Exec(`INSERT INTO children VALUES (6, 1, 'mover')`)
		app.requireFound("children", "mover", "s1 6 1")
		s2.Exec(`INSERT INTO children VALUES (6, 1, 'mover')`)
		r.Wait()
		s1.Exec(`DELETE FROM children`)
		r.Wait()
		rig.Until(t, "the row is published again", func() bool {
			return len(app.walk("children", "mover", client.Query{})) > 0
		})
		app.requireFound("children", "mover", "s2 6 1")
	})
	t.Run("a table is renamed", func(t *testing.T) {
		app := app.in(t)
		app.requireFound("renamed", "a", "s1 0 1", "s2 1 1")
		s1.Exec(`ALTER TABLE renamed RENAME TO "New name"; INSERT INTO "New name" VALUES (0, 2, 'a')`)
		app.requireFound("renamed", "a", "s1 0 1", "s1 0 2", "s2 1 1")
		r.Wait()
		claim, err := app.claim("renamed", "b", "", "0", "3")
		require.NoError(t, err)
		app.requireHeldByItsWriter(claim, "s1", `INSERT INTO "New name" VALUES (0, 3, 'b')`, "1", "3")

		s1.Exec(`CREATE TABLE renamed (LIKE children INCLUDING ALL); INSERT INTO renamed VALUES (0, 9, 'a')`)
		r.Wait()
		app.requireFound("renamed", "a", "s1 0 9", "s2 1 1")
	})
	t.Run("an indexed column is renamed on one shard", func(t *testing.T) {
		app := app.in(t)
		app.requireFound("recolumned", "a", "s1 0 1", "s2 1 1")
		s2.Exec(`ALTER TABLE recolumned RENAME email TO address`)
		require.Equal(t, []string{"s1 0 1", "s2 1 1"}, app.walk("recolumned", "a", client.Query{Rows: true}))
		s2.Exec(`INSERT INTO recolumned VALUES (1, 2, 'a')`)
		r.Wait()
		app.requireFound("recolumned", "a", "s1 0 1", "s2 1 1", "s2 1 2")
		require.Contains(t, api.Lookup("recolumned", "a", "rows=true").Body, `"address":"a"`)
	})
}

func lookupTenant(name, email string) string {
	return fmt.Sprintf(`CREATE SCHEMA %q; CREATE TABLE %[1]q.users (id int PRIMARY KEY, email text);
		INSERT INTO %[1]q.users VALUES (1, '%[2]s');`, name, email)
}

func TestLookupsWithOneSchemaATenant(t *testing.T) {
	r := lookupRig(t, `SELECT`, `{users: {schemas: "t_*"}}`, "users")
	r.Set("placement", "{ring: {}}")
	tenants := rig.Scale(20, 1000)
	for n := range tenants {
		r.Shards["s1"].Exec(lookupTenant(fmt.Sprint("t_", n), fmt.Sprint("user", n)))
	}
	r.Shards["s1"].Exec(`INSERT INTO t_1.users VALUES (2, 'a'), (3, 'a'); INSERT INTO t_10.users VALUES (2, 'a')`)
	r.Shards["s2"].Exec(lookupTenant("t_a:b", "a") + lookupTenant("other", "a"))
	api := r.Up()
	app := lookupConnect(t, r, api)

	app.requireFound("users", "a", "s1 t_10 2", "s1 t_1 2", "s1 t_1 3", "s2 t_a:b 1")
	require.Equal(t, "t_7", api.Lookup("users", "user7", "rows=true").Matches[0].Row["_schema"])
	token := app.write("s1", "SELECT")
	for name, q := range map[string]client.Query{
		"plain": {}, "rows": {Rows: true}, "token": {After: []client.Token{token}}, "scatter": {Scatter: true},
	} {
		var took []time.Duration
		for n := range 20 {
			started := time.Now()
			require.Len(t, app.walk("users", fmt.Sprint("user", n), q), 1)
			took = append(took, time.Since(started))
		}
		slices.Sort(took)
		t.Logf("%d schemas, %s: median %v, longest %v", tenants, name, took[10], took[19])
	}

	t.Run("a scatter notices that a tenant's indexed column is another", func(t *testing.T) {
		app := app.in(t)
		r.Shards["s1"].Exec(`ALTER TABLE t_5.users RENAME email TO old`)
		require.Equal(t, []string{"s1 t_5 1"}, app.walk("users", "user5", client.Query{Scatter: true}))
		r.Shards["s1"].Exec(`ALTER TABLE t_5.users ADD email text DEFAULT 'other'`)
		require.Equal(t, []string{"s1 t_5 1"}, app.walk("users", "other", client.Query{Scatter: true}))
		r.Wait()
	})
	t.Run("a token covers a new tenant", func(t *testing.T) {
		app := app.in(t)
		token := app.write("s2", lookupTenant("t_new", "new"))
		require.Equal(t, []string{"s2 t_new 1"}, app.walk("users", "new", client.Query{After: []client.Token{token}}))
	})
	t.Run("a claim outlasts the creation of its tenant", func(t *testing.T) {
		app := app.in(t)
		r.Wait()
		claim, err := app.claim("users", "claimed", "", "t_claimed", "1")
		require.NoError(t, err)
		app.requireHeldByItsWriter(claim, "s2", lookupTenant("t_claimed", "claimed"), "t_1", "9")
	})
	t.Run("the application moves a tenant", func(t *testing.T) {
		app := app.in(t)
		r.Shards["s2"].Exec(lookupTenant("t_3", "user3"))
		r.Shards["s1"].Exec(`DROP SCHEMA t_3 CASCADE; DROP SCHEMA t_4 CASCADE`)
		require.Empty(t, app.walk("users", "user4", client.Query{Scatter: true}))
		r.Wait()
		app.requireFound("users", "user3", "s2 t_3 1")
		app.requireFound("users", "user4")
	})
}
