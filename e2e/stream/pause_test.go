package stream_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

func (p *pipeline) pause() {
	p.T.Helper()
	p.Must("shard", "pause", "s1", "--timeout", rig.Timeout.String())
}

func (p *pipeline) resume() string {
	p.T.Helper()
	output := p.Must("shard", "resume", "s1", "--timeout", rig.Timeout.String())
	require.Zero(p.T, rig.Value[int](p.shard, `SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal`))
	return output
}

func TestAPauseWithoutWritesCostsNoBackfill(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	_, api := p.upSeparately()
	p.startCapture().URL() // it stands by, and gets its turn once the shard is drained
	backfilled := p.watchBackfills()
	p.shard.Exec(insert("users", 1, 100))

	p.pause()
	require.Len(t, p.IndexEntries("users"), 100)
	p.pause()
	p.Must("setup")
	p.awaitStatus("a lookup", http.StatusServiceUnavailable, func() rig.Answer {
		return api.Lookup("users", "nobody", "max_staleness=1s")
	})
	require.Equal(t, "paused", p.Status().Shards[0].State)
	require.False(t, p.slotIs("true"))

	require.Contains(t, p.resume(), "No write was missed")
	p.writeUnseen()
	p.RequireRight()
	require.Empty(t, backfilled())
	require.Equal(t, 2, p.era())
}

func TestEveryKindOfChangeDuringAPauseIsBackfilled(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	changes := map[string]string{
		"replayed":  `SET session_replication_role = replica; DELETE FROM replayed WHERE id = 1`,
		"foreigner": `GRANT ALL ON foreigner TO pg_monitor; SET ROLE pg_monitor; UPDATE foreigner SET n = 1`,
		"truncated": `TRUNCATE truncated`,
		"unguarded": `ALTER TABLE unguarded DISABLE TRIGGER USER; DELETE FROM unguarded;
			ALTER TABLE unguarded ENABLE TRIGGER USER`,
		"rewritten": `ALTER TABLE rewritten ALTER email TYPE text USING upper(email)`,
		"leaves":    `DELETE FROM leaves_low WHERE id = 1`,
		"grown": `SET ROLE ` + p.shard.Role +
			`; CREATE TABLE grown_high PARTITION OF grown FOR VALUES FROM (100) TO (200);` +
			insert("grown", 100, 110),
		"untouched": `UPDATE untouched SET n = 1 WHERE false; BEGIN; DELETE FROM untouched; ROLLBACK`,
	}
	for name := range changes {
		create := `CREATE TABLE ` + name + ` (LIKE users INCLUDING ALL)`
		if name == "leaves" || name == "grown" {
			create += ` PARTITION BY RANGE (id); CREATE TABLE ` + name + `_low PARTITION OF ` + name +
				` FOR VALUES FROM (0) TO (100)`
		}
		p.shard.Exec(create + ";" + insert(name, 1, 10))
		p.Set("tables."+name, `{shard_key: tenant}`)
		p.Set("gsi.indexes."+name, `{table: %s, columns: [email], include: ["n"]}`, name)
	}
	p.Up()
	backfilled := p.watchBackfills()

	p.pause()
	for _, change := range changes {
		p.shard.AsSuperuser(change)
	}
	// Neither of two serializable writers waits for the other, or fails.
	first, second := stacktest.Connect(t, p.shard.URL).PgConn(), stacktest.Connect(t, p.shard.URL).PgConn()
	require.NoError(t, first.Exec(withTimeout(t), `BEGIN ISOLATION LEVEL SERIALIZABLE;`+insert("users", 1, 1)).Close())
	require.NoError(t,
		second.Exec(withTimeout(t), `BEGIN ISOLATION LEVEL SERIALIZABLE;`+insert("users", 2, 2)+`COMMIT`).Close())
	require.NoError(t, first.Exec(withTimeout(t), `COMMIT`).Close())

	require.Contains(t, p.resume(), "truncated, unguarded, users")
	p.RequireRight()
	require.Equal(t, []string{
		"foreigner", "grown", "leaves", "replayed", "rewritten", "truncated", "unguarded", "users",
	}, backfilled())
}

func TestAPauseUnderWritesLosesNoneAndStepsNothingBack(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	p.shard.Exec(insert("users", 1, 8))
	p.Up()
	finish := p.count()
	p.pause()
	require.Contains(t, p.resume(), "users")
	finish()
}

func TestAPauseKeepsTheSlotUntilCaptureHasDrainedIt(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	p.shard.Exec(insert("users", 1, 100))
	capture, _ := p.upSeparately()
	backfilled := p.watchBackfills()
	interrupted := func() {
		t.Helper()
		require.Contains(t, p.mustFail("shard", "pause", "s1", "--timeout", "2s"), "shardstream")
		require.True(t, p.slotIs("true"))
		p.resume()
	}
	// Kafka still tells of the last pause.
	p.pause()
	capture.Stop()
	p.resume()
	p.writeUnseen()
	interrupted()

	capture = p.startCapture()
	p.RequireRight()
	capture.Stop()
	p.shard.Exec(`UPDATE users SET n = 1`)
	interrupted()

	p.startCapture()
	p.RequireRight()
	require.Empty(t, backfilled())
}
