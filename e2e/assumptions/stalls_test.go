package assumptions_test

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

// newStallRig has one shard, on a server of its own, and one store.
func newStallRig(t *testing.T) (*rig.Rig, *rig.Database) {
	t.Helper()
	return newStallRigOn(t, stack.PostgresOptions{})
}

func newStallRigOn(t *testing.T, server stack.PostgresOptions) (*rig.Rig, *rig.Database) {
	t.Helper()
	t.Parallel()
	r := rig.New(t, rig.Options{
		Servers: []*stack.Postgres{stacktest.NewPostgres(t, server)}, Stores: 1,
		Schema: `CREATE TABLE users (id int PRIMARY KEY, email text); INSERT INTO users VALUES (1, 'ann')`,
		Tables: `{users: {shard_key: id}}`, Indexes: `{by_email: {table: users, columns: [email]}}`,
	})
	return r, r.Shards["s1"]
}

// awaitProblem waits until status fails with a problem that matches, and returns its output.
func awaitProblem(r *rig.Rig, pattern string) (output string) {
	r.T.Helper()
	problem := regexp.MustCompile("PROBLEM  " + pattern)
	defer func() {
		if r.T.Failed() {
			r.T.Log(output)
		}
	}()
	rig.Until(r.T, "status has the problem "+pattern, func() bool {
		outcome := r.Try("status")
		output = outcome.Stdout
		return outcome.Status == 1 && problem.MatchString(output)
	})
	return output
}

func awaitNoProblem(r *rig.Rig) {
	r.T.Helper()
	r.RequireRight()
	rig.Until(r.T, "status has no problem", func() bool { return r.Try("status").Status == 0 })
}

func slotName(r *rig.Rig) string { return "shardstream_" + r.Name + "__s1" }

func dropSlot(r *rig.Rig) {
	r.T.Helper()
	r.Shards["s1"].Exec(`SELECT pg_drop_replication_slot($1)`, slotName(r))
}

// prepareElsewhere leaves a prepared transaction in another database of the shard's server.
func prepareElsewhere(t *testing.T, shard *rig.Database) (rollBack func()) {
	t.Helper()
	require.NoError(t, shard.Server.Exec(t.Context(), `BEGIN; SELECT txid_current(); PREPARE TRANSACTION 'it''s'`))
	return func() { require.NoError(t, shard.Server.Exec(t.Context(), `ROLLBACK PREPARED 'it''s'`)) }
}

func TestTransactionThatBlocksANewSlotIsNamed(t *testing.T) {
	r, shard := newStallRig(t)
	other := stacktest.Connect(t, shard.Server.URL()+"&application_name=report")
	_, err := other.Exec(t.Context(), `BEGIN; SELECT txid_current()`)
	require.NoError(t, err)
	setup := r.Spawn("setup")
	setup.AwaitLog("its replication slot cannot be created before the end of the transaction of process")
	require.Regexp(t, `database postgres, role postgres, application \S+report.*pg_terminate_backend`, setup.Log())
	require.NoError(t, other.Close(t.Context()))
	require.Zero(t, setup.ExitStatus())
	r.Must("status") // nothing runs yet, and nothing is expected to

	process := r.Start()
	r.Wait()
	process.Stop()
	rig.Until(t, "the slot is free", func() bool { return r.Status().Shards[0].State == "idle" })
	dropSlot(r)
	rollBack := prepareElsewhere(t, shard)
	r.Start()
	output := awaitProblem(r, `shard s1: .*prepared transaction 'it''s' \(database postgres.*ROLLBACK PREPARED 'it''s'`)
	require.NotContains(t, output, "streaming")
	rollBack()
	awaitNoProblem(r)
}
