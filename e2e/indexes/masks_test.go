package indexes_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func keyedHash(key, text string) string {
	hash := hmac.New(sha256.New, []byte(key))
	hash.Write([]byte(text))
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func TestSearchAndAnalyticsHoldOnlyTheRowsAndValuesThatTheyMay(t *testing.T) {
	t.Parallel()
	const key, otherKey = "0123456789abcdef", "fedcba9876543210"
	r := rig.New(t, rig.Options{
		Stores: 1, Indexes: "{}", Schema: `CREATE EXTENSION citext;
			CREATE TABLE orders (tenant int, id int, email citext, note text, status text, total numeric,
				PRIMARY KEY (tenant, id));
			CREATE TABLE keyed (LIKE orders INCLUDING ALL); CREATE TABLE own (LIKE orders INCLUDING ALL)`,
		Tables: `{orders: {shard_key: tenant}, keyed: {shard_key: tenant, replica_identity: key}, own: {local: true}}`,
	})
	const entry = `where: {status: [paid, shipped], total: {gte: 10}}, mask: {email: hash, note: drop}`
	r.WithSearch(nil, `{"*": {`+entry+`}}`)
	r.WithAnalytics(nil, `{"*": {order_by: [status], `+entry+`}}`)
	r.Set("audit.rows_per_second", "0")
	require.Contains(t, r.Try("check").Output(), "mask_key")
	r.Set("mask_key", "%q", key)
	onEach := func(sql string) {
		for _, table := range []string{"orders", "keyed", "own"} {
			r.Shards["s1"].Exec(fmt.Sprintf(sql, table))
		}
	}
	onEach(`INSERT INTO %s SELECT 1, n, 'Secret' || n, 'secret', (ARRAY['new', 'paid'])[1 + n %% 2], 10
		FROM generate_series(1, 8) n`)
	running := r.Up()
	r.RequireRight()
	onEach(`UPDATE %s SET status = 'shipped' WHERE id IN (1, 2); UPDATE %[1]s SET total = 9.99 WHERE id = 3;
		UPDATE %[1]s SET email = NULL WHERE id = 5; DELETE FROM %[1]s WHERE id IN (6, 7);
		UPDATE %[1]s SET note = 'secret too' WHERE id = 4`)
	r.RequireRight()
	r.Must("verify")
	requireHidden := func(column, key string) {
		t.Helper()
		documents, rows := r.Documents("orders", ""), r.Analytics("SELECT * FROM "+r.View("orders")+" ORDER BY id")
		require.Len(t, documents, 3)
		require.Len(t, rows, 3)
		require.Equal(t, keyedHash(key, "secret1"), rows[0][column], "a citext is hashed as it compares")
		require.Contains(t, fmt.Sprint(documents), rows[0][column])
		require.NotContains(t, fmt.Sprint(documents, rows), "ecret")
		require.NotContains(t, rows[0], "note")
	}
	requireHidden("email", key)

	t.Log("verify sees a row that should not be there")
	status, answer := r.AskSearch(http.MethodPut, "/"+r.Alias("orders")+"/_doc/1:4?refresh", `{"tenant": 1, "id": 4}`)
	require.Less(t, status, 300, "%s", answer)
	require.Equal(t, "extra", rig.JSON[rig.Verdict](r, "verify", "--repair", "--json").Differences[0].Kind)

	t.Log("no rename uncovers a column")
	r.EachShard(`ALTER TABLE orders RENAME email TO old_email; ALTER TABLE orders ADD email text;
		ALTER TABLE orders RENAME note TO remark`)
	r.Wait()
	requireHidden("old_email", key)

	t.Log("a new key")
	running.Stop()
	r.Set("mask_key", "%q", otherKey)
	require.Contains(t, r.Try("setup").Output(), "rebuild search")
	r.Start()
	r.Must("rebuild", "search")
	r.Must("rebuild", "analytics")
	requireHidden("old_email", otherKey)
	r.Must("verify")

	t.Log("a copy of a masked table appears under a pattern with no mask")
	r.Set(`tables.old_*`, "{shard_key: tenant}")
	r.Set(`search.tables.old_*`, "{}")
	r.Must("setup")
	r.EachShard(`CREATE TABLE old_keyed (LIKE keyed INCLUDING ALL); INSERT INTO old_keyed TABLE keyed`)
	r.Wait()
	require.Contains(t, r.Try("status").Stdout, `it has a column "email", which is masked in`)
	status, _ = r.AskSearch(http.MethodGet, "/"+r.Alias("old_keyed"), "")
	require.Equal(t, http.StatusNotFound, status)

	r.Set("search.tables.keyed", "{mask: {emial: hash}}")
	require.Contains(t, r.Try("check").Output(), `no captured column "emial"`)
	r.Set("search.tables.keyed", "{mask: {id: hash}}")
	require.Contains(t, r.Try("check").Output(), "identifies the rows")
}

func TestANewTenantDoesNotShowAMaskedColumnUnderAnotherName(t *testing.T) {
	t.Parallel()
	const create = `CREATE SCHEMA %s; CREATE TABLE %[1]s.contacts (id int PRIMARY KEY, %s text);
		INSERT INTO %[1]s.contacts VALUES (1, 'secret')`
	r := rig.New(t, rig.Options{
		Stores: 1, Indexes: "{}", Schema: "SELECT", Tables: `{contacts: {schemas: "tenant_*"}}`,
	})
	s1, s2 := r.Shards["s1"], r.Shards["s2"]
	s1.Exec(fmt.Sprintf(create, "tenant_1", "ssn"))
	s2.Exec(fmt.Sprintf(create, "tenant_2", "ssn"))
	r.WithAnalytics(nil, `{contacts: {mask: {ssn: drop}}}`)
	r.Up()

	s2.Exec(fmt.Sprintf(create, "tenant_3", "tax"))
	rig.Until(t, "the tenant is refused", func() bool {
		return strings.Contains(r.Try("status").Stdout, `it has no column "ssn" to mask`)
	})
	require.Contains(t, r.Try("check").Output(), `"ssn"`)

	s1.Exec(`ALTER TABLE tenant_1.contacts RENAME ssn TO tax`)
	s2.Exec(`ALTER TABLE tenant_2.contacts RENAME ssn TO tax`)
	rig.Until(t, "the tenant arrives", func() bool {
		return len(r.Analytics("SELECT id FROM "+r.View("contacts"))) == 3
	})
	require.NotContains(t, fmt.Sprint(r.Analytics("SELECT * FROM "+r.View("contacts"))), "secret")
}
