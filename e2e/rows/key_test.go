package rows_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/gsi/client"
	"github.com/shardstream/shardstream/internal/retry"
)

// No index uses the large values of docs. One includes that of notes, and that of files is excluded.
const (
	keySchema = `
		CREATE TABLE docs (tenant int, id int, email text, slug int, hits int NOT NULL DEFAULT 0, body text, scan text,
			PRIMARY KEY (tenant, id), UNIQUE (tenant, slug));
		ALTER TABLE docs ALTER body SET STORAGE EXTERNAL, ALTER scan SET STORAGE EXTERNAL;
		CREATE TABLE notes (LIKE docs INCLUDING ALL);
		CREATE TABLE files (LIKE docs INCLUDING ALL);
		CREATE FUNCTION large(seed int) RETURNS text LANGUAGE sql AS 'SELECT repeat(md5(seed::text), 100)'`
	keyTables = `{
  docs: {shard_key: tenant, replica_identity: key}, notes: {shard_key: tenant, replica_identity: key},
  files: {shard_key: tenant, replica_identity: key, exclude: [body, scan]}}`
	keyIndexes = `{
  docs: {table: docs, columns: [email], include: [hits], unique: true},
  notes: {table: notes, columns: [email], include: [body]}}`
	// fillLarge takes a table and a number of rows.
	fillLarge = `INSERT INTO %s SELECT n %% 2, n, n || '@example.com', n, 0, large(n), large(-n)
		FROM generate_series(1, %d) n`

	completedRows, backfilledRows = "shardstream_capture_completed_rows_total", "shardstream_backfill_rows_total"
)

// keyPipeline has one shard, whose tables are on replica_identity: key.
type keyPipeline struct {
	*rig.Rig
	shard      *rig.Database
	process    *rig.Process
	subscriber *rig.Subscriber
}

func newKeyPipeline(t *testing.T) *keyPipeline { return newKeyPipelineOf(t, keyTables) }

func newKeyPipelineOf(t *testing.T, tables string) *keyPipeline {
	r := rig.New(t, rig.Options{Servers: rig.Shards(1), Schema: keySchema, Tables: tables, Indexes: keyIndexes})
	r.WithSearch(nil, `{docs: {}}`)
	r.WithAnalytics(nil, `{docs: {order_by: [hits]}, notes: {columns: [hits], order_by: [hits]}}`)
	r.Set("backfill.chunk_rows", "10")
	p := &keyPipeline{Rig: r, shard: r.Shards["s1"]}
	for _, table := range []string{"docs", "notes", "files"} {
		p.shard.Exec(fmt.Sprintf(fillLarge, table, 40))
	}
	p.process, p.subscriber = r.Up(), r.Subscribe("key")
	return p
}

func (p *keyPipeline) requireRight() {
	p.T.Helper()
	p.Wait()
	p.RequireRight()
	p.subscriber.RequireRight()
}

// lookUp asks for a key with a token for all that the shard has committed.
func (p *keyPipeline) lookUp(index, key string) []rig.Match {
	p.T.Helper()
	token := "after=s1:" + rig.Value[string](p.shard, `SELECT pg_current_wal_insert_lsn()::text`)
	answer := p.process.Lookup(index, key, token, "timeout=1m")
	require.True(p.T, answer.Status == http.StatusOK && answer.Complete, answer.Body)
	return answer.Matches
}

// lockAfter commits some statements, and locks a table before capture can read their rows.
func (p *keyPipeline) lockAfter(sql, table string) (unlock func()) {
	p.process.Freeze()
	defer p.process.Thaw()
	p.shard.Exec(sql)
	tx, err := p.shard.Pool.Begin(context.Background())
	require.NoError(p.T, err)
	unlock = func() { _ = tx.Rollback(context.Background()) }
	p.T.Cleanup(unlock)
	_, err = tx.Exec(context.Background(), "LOCK "+table)
	require.NoError(p.T, err)
	return unlock
}

// keepWriting repeats a write until it is stopped.
func keepWriting(t testing.TB, write func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var writer sync.WaitGroup
	writer.Go(func() {
		for retry.Sleep(ctx, 2*time.Millisecond) == nil {
			write()
		}
	})
	stop = func() {
		cancel()
		writer.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// countHits keeps updating the counters of docs, a few rows at a time.
func (p *keyPipeline) countHits() (stop func()) {
	return keepWriting(p.T, func() {
		_, err := p.shard.Pool.Exec(context.Background(),
			`UPDATE docs SET hits = hits + 1 WHERE id % 8 = $1`, rand.IntN(8))
		if err != nil {
			p.T.Error(err)
		}
	})
}

func TestTablesOnKeyAreRightInEveryTarget(t *testing.T) {
	t.Parallel()
	p := newKeyPipeline(t)
	loaded := p.process.Metric(backfilledRows)

	t.Log("An excluded large value is never read")
	p.shard.Exec(`UPDATE files SET hits = 1`)
	p.Wait()
	require.Zero(t, p.process.Metric(completedRows))

	t.Log("Updates, deletes and key changes beside large values need no backfill")
	tail := p.Tail()
	p.shard.Exec(`UPDATE docs SET hits = id; UPDATE notes SET hits = id, email = 'n' || email WHERE id < 9`)
	p.shard.Exec(`UPDATE docs SET body = large(77) WHERE id < 5; UPDATE docs SET scan = NULL WHERE id IN (4, 5);
		DELETE FROM docs WHERE id = 6; DELETE FROM notes WHERE id = 6; UPDATE docs SET email = NULL WHERE id = 7`)
	p.shard.Exec(`UPDATE docs SET id = 108 WHERE id = 8; UPDATE docs SET id = 208 WHERE id = 108;
		UPDATE docs SET id = 8 WHERE id = 10; UPDATE docs SET tenant = 5 WHERE id = 9`)
	p.requireRight()
	p.RequireTailRight(tail)
	require.Equal(t, loaded, p.process.Metric(backfilledRows))

	t.Log("A lock holds up only the views that need its table's large values")
	claims := client.New(p.process.URL(), client.Options{})
	_, err := claims.Claim(t.Context(), "docs", client.Key{"new"}, client.Key{"0", "14"},
		client.ClaimOptions{TTL: time.Hour})
	require.NoError(t, err)
	unlock := p.lockAfter(`UPDATE docs SET id = 112, hits = 99 WHERE id = 12;
		UPDATE docs SET email = 'new' WHERE id = 14;
		UPDATE notes SET email = 'flows' WHERE id = 1`, "docs")
	require.Equal(t, "112", p.lookUp("docs", "12@example.com")[0].Key["id"])
	require.Empty(t, p.lookUp("docs", "14@example.com"))
	require.Len(t, p.lookUp("notes", "flows"), 1)
	for _, email := range []string{"12@example.com", "new"} {
		_, err = claims.Claim(t.Context(), "docs", client.Key{email}, client.Key{"0", "500"}, client.ClaimOptions{})
		require.ErrorIs(t, err, client.ErrTaken)
	}
	require.NotZero(t, p.Try("wait", "--timeout", "2s").Status, "search lacks the rows")
	require.Equal(t, loaded, p.process.Metric(backfilledRows))

	t.Log("Rows that wait to be read survive a crash")
	p.process.Kill()
	unlock()
	p.process = p.Start()
	p.requireRight()
	require.Zero(t, p.process.Metric(backfilledRows))

	t.Log("The update that took a key has ended its claim")
	p.shard.Exec(`UPDATE docs SET email = NULL WHERE id = 14`)
	require.Empty(t, p.lookUp("docs", "new"))
	_, err = client.New(p.process.URL(), client.Options{}).
		Claim(t.Context(), "docs", client.Key{"new"}, client.Key{"0", "500"}, client.ClaimOptions{})
	require.NoError(t, err)

	t.Log("A sweep waits for the rows that its backfill has left to the stream")
	stop := p.countHits()
	p.Must("backfill", "--table", "docs")
	p.Wait()
	stop()
	requireSweepsSpare(t, p.Records(), "docs", rig.Value[int](p.shard, `SELECT count(*)::int FROM docs`))
	p.requireRight()
	p.Must("verify")
}
