package stream_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

func (p *pipeline) removeSecond() rig.Outcome {
	p.T.Helper()
	outcome := p.Try("shard", "remove", "s2", "--yes", "--timeout", rig.Timeout.String())
	require.Zero(p.T, outcome.Status, outcome.Output())
	return outcome
}

func TestAShardIsAddedBySetupAloneAndCanBeRemovedAndAddedAgain(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	p.shard.Exec(insert("users", 1, 10))
	api := p.Up()
	added := p.AddShard(nil)
	added.Exec(schemaSQL + ";" + insert("users", 11, 20) + insert("notes", 1, 5))
	p.Must("setup")
	p.RequireRight()
	require.Equal(t, "s2", api.Lookup("users", "u11").Matches[0].Shard)

	require.NotContains(t, p.removeSecond().Stderr, "not released")
	require.Len(t, p.IndexEntries("users"), 10)
	require.Empty(t, p.IndexEntries("notes"))
	require.Zero(t, rig.Value[int](added, `
		SELECT (SELECT count(*) FROM pg_replication_slots WHERE database = current_database())
			+ (SELECT count(*) FROM pg_publication)`))
	p.Set("shards.s2", "")
	p.Must("setup")
	p.RequireRight()
	p.awaitStatus("a lookup", http.StatusOK, func() rig.Answer { return api.Lookup("users", "u11") })

	p.Set("shards.s2.url", "%q", added.URL)
	p.Must("setup")
	p.RequireRight()
	require.Len(t, p.IndexEntries("users"), 20)
}

func TestADeadShardIsRemovedAndStaysOutWhenItComesBack(t *testing.T) {
	t.Parallel()
	p := twoBusyShards(t)
	dead := p.Shards["s2"]
	link := stacktest.NewProxy(t, dead.Server.Addr())
	p.Set("shards.s2.url", "%q", link.URL(dead.URL))
	process := p.Up()
	link.Refuse()
	require.Contains(t, p.removeSecond().Stderr, "not released")
	require.Len(t, p.IndexEntries("users"), 4)

	link.Restore()
	dead.Exec(insert("users", 9, 9))
	process.AwaitLog("the shard has been removed")
	p.Set("shards.s2", "")
	p.Must("setup")
	require.Contains(t, p.removeSecond().Stderr, "not in the configuration")
	p.RequireRight()
}

func TestAShardThatIsStillNeededIsNotRemoved(t *testing.T) {
	t.Parallel()
	p := twoBusyShards(t)
	require.Equal(t, 2, p.Try("shard", "remove", "s2").Status)
	for _, placement := range []string{
		`{ring: {}}`, `{modulo: {shards: [s1, s2]}}`, `{ring: {shards: [s1]}, directory: {"7": s2}}`,
	} {
		p.Set("placement", "%s", placement)
		p.Must("setup")
		require.Contains(t, p.mustFail("shard", "remove", "s2", "--yes"), "the placement gives keys to s2", placement)
	}
	p.Set("placement", `{ring: {shards: [s1]}}`)
	require.Contains(t, p.mustFail("shard", "remove", "s2", "--yes"), "the placement gives keys to s2",
		"it is the recorded placement that counts")
	p.Must("setup")
	p.Set("tables.notes", `{reference: s2}`)
	require.Contains(t, p.mustFail("shard", "remove", "s2", "--yes"), "table notes is captured from s2")
	require.Equal(t, 2, p.Try("shard", "remove", "s9", "--yes").Status)

	p.Set("tables.notes", `{shard_key: tenant}`)
	p.Up()
	p.removeSecond()
	require.Len(t, p.IndexEntries("users"), 4)
}
