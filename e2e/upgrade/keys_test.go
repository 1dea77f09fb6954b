//go:build long

package upgrade_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestEntriesThatLostRowsUnderTheReleaseCanBeCorrected(t *testing.T) {
	r := rig.New(t, rig.Options{
		Schema: `CREATE TABLE comments (id int PRIMARY KEY, body text);
			CREATE TABLE labels (k int, id int, name text, PRIMARY KEY (k, id));
			INSERT INTO comments SELECT n, current_database() FROM generate_series(1, 50) n`,
		Tables:  `{comments: {shard_key: id}, labels: {reference: s1}}`,
		Indexes: `{by_body: {table: comments, columns: [body]}, by_name: {table: labels, columns: [name]}}`,
	})
	r.Shards["s1"].Exec(`INSERT INTO labels SELECT 2 * (n % 8), n, 'even' FROM generate_series(1, 2000) n`)
	r.Shards["s2"].Exec(`INSERT INTO labels SELECT 1 + 2 * (n % 8), n, 'odd' FROM generate_series(1, 20) n`)
	r.WithSearch(nil, `{comments: {}, labels: {}}`)
	r.WithAnalytics(nil, `{comments: {}, labels: {}}`)
	r.Binary = buildReleased(t).shardstream
	r.Up().Stop()

	r.Binary = rig.Binary
	process := r.Start()
	r.Wait()
	status := r.Try("status")
	require.Contains(t, status.Stdout, "table comments: s1 and s2 both hold")
	require.Contains(t, status.Stdout, "table labels: the copy on s2 differs")

	r.Set("tables", `{comments: {local: true}, labels: {shard_key: k}}`)
	r.Must("setup")
	process.AwaitLog("taking up the configuration")
	r.RequireRight()
	r.EachShard(`UPDATE labels SET name = 'renamed' WHERE id < 10`)
	r.RequireRight()
	r.Must("status")
}
