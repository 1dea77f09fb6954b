package assumptions_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// Each transaction takes a row's key away, writes more than a Kafka batch holds, and gives the key back. A trigger on
// the store records the entries that are absent at any commit there, so the test needs no luck in its timing.
func TestARowThatOneTransactionRemovesAndRestoresNeverLeavesTheIndex(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(1), Stores: 1,
		Schema: `CREATE TABLE users (k int, id int, email text, PRIMARY KEY (k, id));
			CREATE TABLE members (LIKE users INCLUDING ALL, twice int GENERATED ALWAYS AS (2 * id) VIRTUAL);
			CREATE TABLE files (k int, id serial, body text, PRIMARY KEY (k, id))`,
		Tables: `{users: {shard_key: k}, members: {shard_key: k}, files: {shard_key: k}}`,
		Indexes: `{users: {table: users, columns: [email], unique: true},
			members: {table: members, columns: [email], unique: true},
			files: {table: files, columns: [id], include: [body]}}`,
	})
	shard, store := r.Shards["s1"], r.Stores["g1"]
	const rows = `VALUES (1, 1, 'ann'), (1, 2, 'bob'), (1, 3, 'cat')`
	shard.Exec(`INSERT INTO users ` + rows + `; INSERT INTO members ` + rows)
	api := r.Up()
	store.Exec(`CREATE TABLE absent (key text);
		CREATE FUNCTION note_absence() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			EXECUTE format('INSERT INTO public.absent SELECT $1 WHERE NOT EXISTS (SELECT FROM %s WHERE key = $1)',
				TG_RELID::regclass) USING OLD.key;
			RETURN NULL; END $$`)
	const filler = `INSERT INTO files (k, body) SELECT 1, repeat(md5(n::text), 3000) FROM generate_series(1, 150) n`
	for _, table := range []string{"users", "members"} {
		store.Exec(`CREATE CONSTRAINT TRIGGER absence AFTER DELETE ON ` + r.EntriesTable("g1", table) + `
			DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note_absence()`)
		shard.Exec(fmt.Sprintf(`DELETE FROM %s WHERE id = 1; UPDATE %[1]s SET email = NULL WHERE id = 2; %s;
			INSERT INTO %[1]s VALUES (1, 1, 'ann'); UPDATE %[1]s SET email = 'bob' WHERE id = 2`, table, filler))
		shard.Exec(fmt.Sprintf(`TRUNCATE %s; %s; INSERT INTO %[1]s %[3]s`, table, filler, rows))
		r.Wait()
		require.Empty(t, rig.Column[string](store, `TABLE absent`), table)

		// What is not restored goes when the transaction ends.
		shard.Exec(fmt.Sprintf(`DELETE FROM %s WHERE id = 1; UPDATE %[1]s SET email = 'bo' WHERE id = 2; %s`,
			table, filler))
		r.Wait()
		require.Len(t, r.IndexEntries(table), 2)
		require.Empty(t, api.Lookup(table, "ann").Matches)
		shard.Exec(fmt.Sprintf(`TRUNCATE %s; %s; INSERT INTO %[1]s VALUES (1, 3, 'cat')`, table, filler))
		r.Wait()
		require.ElementsMatch(t, []string{"ann", "bob", "bo"},
			rig.Column[string](store, `DELETE FROM absent RETURNING key`))
	}
	r.Must("verify", "--table", "users", "--table", "members")
}
