package rows_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestExcludedColumnNeverLeavesPostgresUnderAnyName(t *testing.T) {
	t.Parallel()
	const secret = "hunter2"
	p := newPipeline(t, rig.Options{
		Servers: rig.Shards(1), Schema: itemsSchema + `ALTER TABLE items ADD password text DEFAULT '` + secret + `'`,
		Tables:  `{items: {shard_key: tenant, exclude: [password]}}`,
		Indexes: `{by_email: {table: items, columns: [email]}}`,
	})
	p.fill("items", 4)
	capture, api := p.upSeparately()
	requireKept := func(statements ...string) {
		t.Helper()
		for _, sql := range statements {
			p.s1.Exec(sql)
		}
		require.NotContains(t, api.Lookup("by_email", "user1", "rows=true").Body, secret, statements)
		p.Must("backfill")
		p.step(p.s1, `UPDATE items SET id = id + 10`, `UPDATE items SET id = id`)
		answer := api.Lookup("by_email", "user1", "rows=true")
		require.Len(t, answer.Matches, 1, answer.Body)
		require.Equal(t, "note 1", answer.Matches[0].Row["note"])
		require.NotContains(t, answer.Body, secret, statements)
		for _, record := range p.Records() {
			require.NotContains(t, string(record.Value), secret, statements)
		}
	}
	requireKept()
	const swap = `ALTER TABLE items RENAME password TO spare; ALTER TABLE items RENAME note TO password;
		ALTER TABLE items RENAME spare TO note;`
	requireKept(swap + `UPDATE items SET id = id;` + swap)
	requireKept(`ALTER TABLE items RENAME password TO old_password; UPDATE items SET id = id`)
	requireKept(`ALTER TABLE items ADD password text DEFAULT '` + secret + `'`)
	requireKept(`ALTER TABLE items ADD unrelated int`)

	capture.Stop()
	p.s1.Exec(`ALTER TABLE items RENAME old_password TO passing; UPDATE items SET id = id;
		ALTER TABLE items RENAME passing TO older_password`)
	p.startCapture()
	requireKept()

	requireKept(`CREATE TABLE copy (LIKE items INCLUDING ALL); INSERT INTO copy TABLE items; DROP TABLE items;
		ALTER TABLE copy RENAME TO items`)
}
