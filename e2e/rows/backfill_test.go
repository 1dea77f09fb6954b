package rows_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

func TestChunkWaitsForACommitThatIsStreamedButNotYetVisible(t *testing.T) {
	t.Parallel()
	server := stacktest.NewPostgres(t, stack.PostgresOptions{
		Settings: map[string]string{"synchronous_standby_names": "absent", "synchronous_commit": "local"},
	})
	p := newPipeline(t, rig.Options{
		Servers: []*stack.Postgres{server}, Schema: itemsSchema, Tables: itemsTable, Indexes: itemsIndex,
	})
	p.fill("items", 10)
	capture, _ := p.upSeparately()

	committed := make(chan error, 1)
	go func() {
		_, err := p.s1.Pool.Exec(context.Background(),
			`BEGIN; SET LOCAL synchronous_commit = on; UPDATE items SET note = 'new' WHERE id = 1; COMMIT`)
		committed <- err
	}()
	rig.Until(t, "the update is in the index", func() bool {
		return strings.Contains(fmt.Sprint(p.IndexEntries("by_email")), "new")
	})
	p.awaitHeartbeats(p.s1, 2) // a slot that could pass the commit now has
	capture.Stop()
	p.Must("backfill")
	p.startCapture()
	rig.Until(t, "the backfill has begun", func() bool { return len(p.controls("begin")) == 2 })
	p.awaitHeartbeats(p.s1, 2)
	require.Equal(t, "note 1", rig.Value[string](p.s1, `SELECT note FROM items WHERE id = 1`))
	require.Len(t, p.reads("items"), 10, "only the first load may have been read")

	p.s1.Exec(`SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`)
	require.NoError(t, <-committed)
	p.RequireRight()
	require.Len(t, p.reads("items"), 20)
}

func TestRewriteThatCommitsWhileAChunkWaitsSweepsNoLiveRow(t *testing.T) {
	t.Parallel()
	p := newItems(t, 500)
	p.Up()
	// The columns end as they were, so only the chunk's own lock can tell it of the rewrite.
	commit := begin(t, p.s1, `ALTER TABLE items ADD filler float DEFAULT random(); ALTER TABLE items DROP filler`)
	p.Must("backfill")
	rig.Until(t, "the chunk waits for the table", func() bool {
		return rig.Value[bool](p.s1, `SELECT EXISTS (SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database
			WHERE datname = current_database() AND relation = 'items'::regclass AND NOT granted)`)
	})
	commit()
	p.RequireRight()
	require.Len(t, p.reads("items"), 1000)
}

func TestScanStartsAgainWhenARewriteMovesItsRows(t *testing.T) {
	t.Parallel()
	p := newItems(t, 3000)
	p.Set("backfill", "{rows_per_second: 1000}")
	p.Must("setup")
	capture := p.startCapture()
	rig.Until(t, "some rows are copied", func() bool { return p.copied(p.s1) > 0 })
	capture.Kill()
	p.s1.Exec(`CREATE INDEX backwards ON items (id DESC); CLUSTER items USING backwards`)
	p.Set("backfill", "")
	p.Start()
	p.RequireRight()
	require.Len(t, p.controls("begin"), 1)
}

func TestChunksAreReadAgainWhenAnotherReaderPassesTheirMarkers(t *testing.T) {
	t.Parallel()
	p := newItems(t, 20_000)
	p.Set("backfill", "{rows_per_second: 400}")
	p.Must("setup")
	proxy := stacktest.NewKafkaProxy(t, p.Kafka)
	p.Set("kafka.brokers", "%q", strings.Join(proxy.Addrs(), ","))
	overtaken := p.startCapture()
	published := func() int { return int(overtaken.Metric("shardstream_backfill_rows_total")) }
	rig.Until(t, "some rows are copied", func() bool { return p.copied(p.s1) > 0 })
	rig.Until(t, "chunks are past their markers and not in Kafka", func() bool {
		proxy.Restore()
		saved := p.copied(p.s1)
		rig.Until(t, "the backfill moves", func() bool { return p.copied(p.s1) > saved })
		proxy.BlackHole()
		before := published()
		p.awaitHeartbeats(p.s1, 2)
		return published() > before
	})
	overtaken.Freeze()
	p.s1.Exec(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database()
		AND application_name LIKE 'shardstream%'`)

	p.Set("kafka.brokers", "%q", strings.Join(p.Kafka.Addrs(), ","))
	p.Set("backfill", "")
	p.Start()
	p.step(p.s1, `UPDATE items SET note = 'newer' WHERE id <= 2000 AND id % 10 = 0`)
	proxy.Restore()
	overtaken.Thaw()
	overtaken.AwaitLog("reconnecting")
	p.RequireRight()
}

func TestRowsHiddenByAPolicyFailTheBackfillAndAreNotSwept(t *testing.T) {
	t.Parallel()
	p := newItems(t, 100)
	p.Up()
	p.s1.Exec(`CREATE POLICY one_tenant ON items USING (tenant = 1);
		ALTER TABLE items ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`)
	check := p.Try("check")
	require.Equal(t, 1, check.Status)
	require.Contains(t, check.Output(), "BYPASSRLS")

	p.Must("backfill")
	p.awaitProblem("row-level security")
	p.s1.Exec(`INSERT INTO items VALUES (1, 1000, 'late')`)
	rig.Until(t, "the stream goes on, and no entry has gone", func() bool {
		return len(p.IndexEntries("by_email")) == 101
	})
	require.Len(t, p.controls("sweep"), 1)

	p.step(p.s1, `ALTER TABLE items NO FORCE ROW LEVEL SECURITY`)
	require.Len(t, p.controls("sweep"), 2)
}

func TestBeginRecordStoredTwiceSweepsNoLiveRow(t *testing.T) {
	t.Parallel()
	p := newItems(t, 3000)
	p.Set("kafka.partitions", "1")
	p.Set("backfill", "{rows_per_second: 500}")
	p.Must("setup")
	capture := p.startCapture()
	rig.Until(t, "some rows are copied", func() bool { return p.copied(p.s1) > 0 })
	capture.Kill()
	require.Empty(t, p.controls("sweep"))

	leader, err := kafka.DialLeader(t.Context(), "tcp", p.Kafka.Addrs()[0], p.Name+".changes", 0)
	require.NoError(t, err)
	defer leader.Close()
	_, err = leader.WriteMessages(kafka.Message{Headers: p.controls("begin")[0].Headers})
	require.NoError(t, err)

	p.Set("backfill", "")
	p.Start()
	p.RequireRight()
	require.Len(t, p.controls("begin"), 2)
	require.Len(t, p.controls("sweep"), 1)
}

func TestEveryRowIsReadOnceInBoundedChunksWhateverItsKey(t *testing.T) {
	t.Parallel()
	rows := map[string]int{
		"composite": 1000, "uuids": 1000, "collated": 1000, "empty": 0, "sparse": 1003, "skewed": 1000,
	}
	var tables, indexes []string
	for name := range rows {
		tables = append(tables, name+": {shard_key: tenant}")
		indexes = append(indexes, name+": {table: "+name+", columns: [tenant]}")
	}
	p := newPipeline(t, rig.Options{
		Servers: rig.Shards(1), Tables: "{" + strings.Join(tables, ", ") + "}",
		Indexes: "{" + strings.Join(indexes, ", ") + "}", Schema: `
		CREATE TABLE composite (tenant int, day date, code text, PRIMARY KEY (code, day, tenant));
		INSERT INTO composite SELECT n % 3, date '2020-01-01' + n % 7, n / 21 FROM generate_series(0, 999) n;
		CREATE TABLE uuids (tenant uuid NOT NULL, id uuid PRIMARY KEY);
		INSERT INTO uuids SELECT md5((n % 5)::text)::uuid, gen_random_uuid() FROM generate_series(1, 1000) n;
		-- Not every build of Postgres has ICU.
		DO $$ BEGIN CREATE COLLATION local FROM "sv-x-icu";
		EXCEPTION WHEN undefined_object THEN CREATE COLLATION local FROM "POSIX"; END $$;
		CREATE TABLE collated (tenant int NOT NULL, id text COLLATE local PRIMARY KEY);
		INSERT INTO collated SELECT 1, (ARRAY['a', 'A', 'ä', 'z', '_', ' a', 'Z', 'é'])[1 + n % 8] || n / 8
		FROM generate_series(0, 999) n;
		CREATE TABLE empty (tenant int PRIMARY KEY);
		CREATE TABLE sparse (tenant int NOT NULL, id bigint PRIMARY KEY);
		INSERT INTO sparse SELECT 1, n * 461168601842738 FROM generate_series(-19999, 19999) n;
		DELETE FROM sparse WHERE id / 461168601842738 NOT BETWEEN 9001 AND 10000
		AND id / 461168601842738 NOT IN (-19999, 0, 19999);
		CREATE TABLE skewed (tenant int, id int, PRIMARY KEY (tenant, id));
		INSERT INTO skewed SELECT CASE WHEN n > 995 THEN n ELSE 1 END, n FROM generate_series(1, 1000) n`,
	})
	const chunkRows = 150
	p.Set("backfill.chunk_rows", "%d", chunkRows)
	p.Up()
	p.RequireRight()

	published, chunks := map[string]int{"empty": 0}, map[string]int{}
	for _, record := range p.Records() {
		if record.Header["backfill"] != "" {
			position := record.Header["position"]
			published[record.Header["table"]]++
			chunks[position[:strings.LastIndex(position, ":")]]++ // a chunk's rows are the parts of one marker
		}
	}
	require.Equal(t, rows, published)
	for _, size := range chunks {
		require.LessOrEqual(t, size, 2*chunkRows)
	}
}

func TestBackfillKeepsToItsRowsPerSecond(t *testing.T) {
	t.Parallel()
	p := newItems(t, 3000)
	p.Set("backfill.rows_per_second", "1000")
	p.Up()
	took := p.controls("sweep")[0].Time.Sub(p.controls("begin")[0].Time)
	require.Greater(t, took, 2900*time.Millisecond)
	require.Len(t, p.reads("items"), 3000)
}
