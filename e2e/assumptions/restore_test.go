package assumptions_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

// crashable is a pipeline whose one shard has a server of its own.
type crashable struct {
	*rig.Rig
	shard        *rig.Database
	api, capture *rig.Process
}

func newCrashable(t *testing.T) *crashable {
	r := rig.New(t, rig.Options{
		Servers: []*stack.Postgres{stacktest.NewPostgres(t, stack.PostgresOptions{})}, Stores: 1,
		Schema: `CREATE TABLE u (k int, id int, email text, PRIMARY KEY (k, id)); CREATE TABLE other (n int)`,
		Tables: `{u: {shard_key: k}}`, Indexes: `{by_email: {table: u, columns: [email]}}`,
	})
	r.Set("audit", "{rows_per_second: 0}")
	r.Must("setup")
	c := &crashable{r, r.Shards["s1"], r.Start("--roles", "gsi,api"), r.Start("--roles", "capture")}
	r.Wait()
	return c
}

func (c *crashable) era() int {
	return rig.Value[int](c.shard, `SELECT era FROM shardstream_`+c.Name+`.state`)
}

// crash kills capture and the server once the index has a write, with no heartbeat after that. If lose is set, the
// server comes back with a disk copy from just before the write.
func (c *crashable) crash(write string, lose bool) {
	t, server := c.T, c.shard.Server
	t.Helper()
	heartbeats := stacktest.Connect(t, c.shard.URL).PgConn()
	require.NoError(t,
		heartbeats.Exec(t.Context(), `BEGIN; SELECT FROM shardstream_`+c.Name+`.state FOR UPDATE`).Close())
	copied := server.DataDir() + ".copy"
	if lose {
		require.NoError(t, server.Freeze())
		output, err := exec.Command("cp", "-a", server.DataDir(), copied).CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.NoError(t, server.Thaw())
	}
	before := len(c.IndexEntries("by_email"))
	c.shard.Exec(write)
	rig.Until(t, "the index has the write", func() bool { return len(c.IndexEntries("by_email")) != before })
	c.capture.Kill()
	require.NoError(t, server.Kill())
	if lose {
		require.NoError(t, os.RemoveAll(server.DataDir()))
		require.NoError(t, os.Rename(copied, server.DataDir()))
	}
	require.NoError(t, server.Start(t.Context()))
	c.shard.Pool.Reset()
}

func (c *crashable) requireHealedInEra(era int) {
	c.T.Helper()
	c.capture = c.Start("--roles", "capture")
	c.RequireRight()
	require.Equal(c.T, era, c.era())
}

func TestADiskCopyFromJustBeforeTheLastCommitStartsAnEra(t *testing.T) {
	t.Parallel()
	c := newCrashable(t)
	c.crash(`INSERT INTO u VALUES (1, 1, 'kept')`, false)
	c.requireHealedInEra(1)

	t.Log("The restored server writes past the lost commit before capture connects")
	c.crash(`INSERT INTO u VALUES (1, 2, 'lost')`, true)
	c.shard.Exec(`INSERT INTO u SELECT i, i, 'new' || i FROM generate_series(3, 100) i`)
	c.requireHealedInEra(2)
}
