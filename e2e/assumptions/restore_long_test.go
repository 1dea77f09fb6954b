//go:build long

package assumptions_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestADiskCopyStartsAnEraWhateverWasLostAndWhateverFollows(t *testing.T) {
	t.Parallel()
	c := newCrashable(t)
	const elsewhere = `INSERT INTO other SELECT generate_series(1, 50000)`
	for i, step := range []struct{ lost, then string }{
		{`INSERT INTO u SELECT 1, i, 'e' || i FROM generate_series(1, 3000) i`, `INSERT INTO u VALUES (1, 1, 'a')`},
		{`TRUNCATE u`, elsewhere},
		{`INSERT INTO u VALUES (2, 2, repeat('large', 400000))`, elsewhere},
		{`DELETE FROM u`, `SELECT`},
	} {
		c.crash(step.lost, true)
		c.shard.Exec(step.then)
		c.requireHealedInEra(2 + i)
	}
}

func TestATokenOfARestoredShardIsNotMetBeforeCaptureHasChecked(t *testing.T) {
	t.Parallel()
	c := newCrashable(t)
	// The index passes an LSN that is far ahead of the copy's, and no heartbeat shows it.
	c.crash(`INSERT INTO other SELECT generate_series(1, 5000); INSERT INTO u VALUES (1, 1, 'lost');
		SELECT shardstream_`+c.Name+`.signal('{"progress": {"awaited": true}}')`, true)
	c.shard.Exec(`INSERT INTO u VALUES (1, 2, 'new')`)
	token := "after=s1:" + rig.Value[string](c.shard, `SELECT pg_current_wal_insert_lsn()::text`)
	c.shard.Exec(`INSERT INTO other SELECT generate_series(1, 50000)`)
	answer := c.api.Lookup("by_email", "new", token, "timeout=1s", "max_staleness=1h")
	require.Equal(t, http.StatusGatewayTimeout, answer.Status, answer.Body)
	c.Start("--roles", "capture")
	answer = c.api.Lookup("by_email", "new", token, "timeout=1m", "max_staleness=1h")
	require.Len(t, answer.Matches, 1, answer.Body)
}
