package reshard_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// That is what a chunk leaves behind if capture publishes it twice.
func TestTheCopyReplacesARowThatTheNewShardAlreadyHas(t *testing.T) {
	w := newWorld(t, rig.Options{
		Schema: `CREATE TABLE notes (tenant int, id int, body text, PRIMARY KEY (tenant, id))`,
		Tables: `{notes: {shard_key: tenant}}`, Indexes: `{by_body: {table: notes, columns: [body]}}`,
	})
	w.Set("placement", "{ring: {shards: [s1]}}")
	w.Shards["s1"].Exec(`INSERT INTO notes SELECT 7, n, 'new' FROM generate_series(1, 10) n`)
	w.Up().Stop()
	w.Start("--roles", "reshard")
	w.Must("reshard", "start", "--key", "7", "--to", "s2")
	w.awaitStatus("the copy waits for capture", func(s rig.MoveStatus) bool { return s.Phase == "copying" })
	w.Shards["s2"].Exec(`SELECT ` + w.own("skip()") + `; INSERT INTO notes VALUES (7, 3, 'old')`)

	w.Start("--roles", "capture,gsi")
	w.awaitStatus("the copy ends", func(s rig.MoveStatus) bool { return s.Phase == "ready" || s.Problem != "" })
	require.Empty(t, w.MoveStatus().Problem)
	require.Equal(t, []string{"new 10"},
		rig.Column[string](w.Shards["s2"], `SELECT body || ' ' || count(*) FROM notes GROUP BY body`))
}
