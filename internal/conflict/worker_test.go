package conflict

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/schema/placement"
)

func TestMain(m *testing.M) { os.Exit(stacktest.Run(m)) }

// fleet is three shards and the worker of s1, which a test steps by hand. It also stands in for the stream.
type fleet struct {
	*Worker
	t      *testing.T
	shapes []*source.Shape
	table  *schema.Table
	// s3 is the proxy in front of that shard.
	s3     *stacktest.Proxy
	behind bool
}

func (f *fleet) CatchUp(context.Context) error     { return nil }
func (f *fleet) AwaitStored(context.Context) error { return nil }
func (f *fleet) IsBehind() bool                    { return f.behind }
func (f *fleet) Shapes() []*source.Shape           { return f.shapes }

func newFleet(t *testing.T) *fleet {
	t.Parallel()
	server := stacktest.Postgres(t)
	f := &fleet{t: t, s3: stacktest.NewProxy(t, server.Addr())}
	url := func() string { return stacktest.Database(t, server).URL }
	cfg, err := config.Parse(fmt.Appendf(nil, `{name: shop, kafka: {brokers: "127.0.0.1:1"}, control: {url: %q},
  shards: {s1: {url: %[1]q}, s2: {url: %q}, s3: {url: %q}}, tables: {u: {shard_key: k}},
  search: {url: "http://127.0.0.1:1", tables: {u: {}}}}`, url(), url(), f.s3.URL(url())), "")
	require.NoError(t, err)
	shards, err := source.OpenAll(cfg)
	require.NoError(t, err)
	t.Cleanup(shards.Close)
	watcher := control.NewWatcher(nil, cfg)
	f.Worker = &Worker{
		Fleet: &Fleet{Config: cfg, Shards: shards, Placement: watcher},
		Notes: NewNotes(cfg, shards["s1"], watcher), Stream: f, Log: zerolog.Nop(),
	}
	for name, shard := range shards {
		require.NoError(t, shard.Migrate(t.Context()))
		f.exec(name, "CREATE TABLE public.u (k text, id text, PRIMARY KEY (k, id))")
	}
	catalogue, err := shards["s1"].Describe(t.Context(), cfg, source.Pick{})
	require.NoError(t, err)
	f.shapes = catalogue["u"]
	f.table, err = f.shapes[0].Table()
	require.NoError(t, err)
	require.NoError(t, f.load(t.Context()))
	return f
}

func (f *fleet) exec(shard, sql string) {
	_, err := f.Shards[shard].Exec(f.t.Context(), sql)
	require.NoError(f.t, err)
}

func (f *fleet) column(shard, sql string) []string {
	values, err := pg.Column[string](f.t.Context(), f.Shards[shard], f.Shards[shard].Schema.SQL(sql))
	require.NoError(f.t, err)
	return values
}

// backfills gives the keys of each that is queued on a shard.
func (f *fleet) backfills(shard string) []string {
	return f.column(shard, "SELECT coalesce(keys::text, 'all') FROM {schema}.backfills ORDER BY id")
}

func (f *fleet) delete(key, id string) {
	if f.Notes.Row(f.table, schema.Delete, schema.Tuple{[]byte(key), []byte(id)}) {
		require.NoError(f.t, f.Notes.Store(f.t.Context()))
	}
}

// request tells whether a new request is answered at once, and if not why.
func (f *fleet) request(table string) (answered bool, cause string) {
	ctx := f.t.Context()
	request := Request{Shard: f.Shards["s1"], Covers: func(name string) bool { return name == table }}
	_, err := request.Poll(ctx)
	require.NoError(f.t, err)
	require.NoError(f.t, f.serve(ctx))
	failure, err := request.Poll(ctx)
	require.NoError(f.t, err)
	return request.Answered(), failure.Cause
}

func (f *fleet) requireAnswered() {
	answered, failure := f.request("u")
	require.True(f.t, answered, failure)
}

func TestOnlyTheShardThatHoldsADeletedRowPublishesItsKeyAgain(t *testing.T) {
	f := newFleet(t)
	f.exec("s2", `INSERT INTO public.u VALUES ('7', '1'), ('!:\b', ''), ('8', 'another row of the tenant')`)
	// s3 is ahead in a migration, so some of the keys are no values of its column.
	f.exec("s3", `ALTER TABLE public.u ALTER k TYPE int USING k::int; INSERT INTO public.u VALUES (9, '1')`)
	for _, row := range [][2]string{{"7", "1"}, {`!:\b`, ""}, {"8", "1"}, {"9", "1"}, {"007", "1"}} {
		f.delete(row[0], row[1])
	}
	f.requireAnswered()
	require.Equal(t, []string{`{"!:\\b",7}`}, f.backfills("s2"))
	require.Equal(t, []string{`{9}`}, f.backfills("s3"))
	require.Empty(t, f.column("s1", "SELECT kind FROM {schema}.notes"))
}

func TestWritesWaitWhileTheStreamIsBehindAndDeletesDoNot(t *testing.T) {
	f := newFleet(t)
	f.exec("s2", `INSERT INTO public.u VALUES ('7', 'moved')`)
	f.Notes.Row(f.table, schema.Create, schema.Tuple{[]byte("8"), []byte("new")})
	f.delete("7", "moved")
	require.NoError(t, f.Notes.Store(t.Context()))
	queueAfterWork := func(behind bool) []string {
		f.behind = behind
		_, err := f.work(t.Context())
		require.NoError(t, err)
		return f.column("s1", "SELECT kind FROM {schema}.notes")
	}
	require.Equal(t, []string{written}, queueAfterWork(true))
	require.Equal(t, []string{`{7}`}, f.backfills("s2"))
	require.Empty(t, queueAfterWork(false))
}

func TestAHugeDeleteWithADeadShardKeepsTheQueueBoundedAndIsNotForgotten(t *testing.T) {
	f := newFleet(t)
	long := strings.Repeat("x", 1000)
	f.exec("s2", "INSERT INTO public.u VALUES ('2', 'stays')")
	f.exec("s3", "INSERT INTO public.u VALUES ('7', 'moved')")
	f.s3.Refuse()
	f.delete("7", "moved")
	for i := range 5 * maxWeight / 4 / len(long) {
		f.delete("1", fmt.Sprint(long, i))
		require.Less(t, f.Notes.size, maxNoteBytes)
		if i%10000 == 0 {
			answered, failure := f.request("u")
			require.False(t, answered)
			require.Contains(t, failure, "on shard s3")
		}
	}
	bounded := fmt.Sprintf("SELECT (sum(length(items)) < %d)::text FROM {schema}.notes", maxWeight+2*trimEvery)
	require.Equal(t, []string{"true"}, f.column("s1", bounded))
	answered, _ := f.request("another")
	require.True(t, answered, "a wait for another table goes on")

	f.s3.Restore()
	f.Shards["s3"].Reconnect()
	f.requireAnswered()
	require.Equal(t, []string{"all"}, f.backfills("s3"))
	require.Empty(t, f.backfills("s2"), "it answered all along")
}

func TestBackfillsDoNotPileUpOnAShardThatRunsNone(t *testing.T) {
	f := newFleet(t)
	f.exec("s2", "INSERT INTO public.u SELECT i, 1 FROM generate_series(0, 99) i")
	for key := range maxOpen + 4 {
		f.delete(fmt.Sprint(key), "1")
		f.requireAnswered()
	}
	require.Equal(t, []string{fmt.Sprintf("{%d}", maxOpen-1), "all"}, f.backfills("s2")[maxOpen-1:])
}

func TestTheScanOfALargeTableFindsOneCollisionThroughARestartAndAnOutage(t *testing.T) {
	f := newFleet(t)
	f.exec("s1", "INSERT INTO public.u SELECT i % 50, lpad(i::text, 100) FROM generate_series(1, 45000) i")
	f.exec("s3", "INSERT INTO public.u VALUES ('0', lpad('45000', 100))")
	ctx := t.Context()
	report := func() Report {
		report, err := ReadReport(ctx, f.Config, f.Shards["s1"])
		require.NoError(t, err)
		return report
	}
	f.requireAnswered()
	require.Equal(t, Report{Findings: []Finding{}, Scanning: []string{"u"}}, report())

	f.s3.Refuse()
	for len(report().Scanning) > 0 {
		f.planned = nil
		require.NoError(t, f.load(ctx))
		started := time.Now()
		rest, err := f.work(ctx)
		require.NoError(t, err)
		require.Greater(t, rest, min(time.Since(started), maxRest/2))
	}
	f.s3.Restore()
	f.Shards["s3"].Reconnect()
	f.requireAnswered()
	findings := report().Findings
	require.Len(t, findings, 1)
	require.Contains(t, findings[0].String(), "s1 and s3 both hold 1 row")

	// A sample would most likely miss the row.
	checked, err := f.Check(ctx, []*source.Shard{f.Shards["s1"], f.Shards["s3"]})
	require.NoError(t, err)
	require.Len(t, checked, 1)
}

func TestAFindingWithMoreRowsThanAreRememberedStaysUntilTheLastIsFixed(t *testing.T) {
	f := newFleet(t)
	for _, shard := range []string{"s1", "s2"} {
		f.exec(shard, fmt.Sprintf("INSERT INTO public.u SELECT 7, i FROM generate_series(1, %d) i", maxStoredRows+500))
	}
	f.requireAnswered()
	key := findingKey{"u", Collision, "s2"}
	require.True(t, f.findings[key].More)
	f.exec("s2", "DELETE FROM public.u WHERE id <> '999'")
	require.NotContains(t, f.findings[key].Identities.texts(), "7:999")
	f.requireAnswered()
	require.Equal(t, storedFinding{key, listOf([]string{"7:999"}), false}, f.findings[key])
	f.exec("s2", "DELETE FROM public.u")
	f.requireAnswered()
	require.Empty(t, f.findings)
}

func TestATruncateCostsOtherShardsABackfillOnlyAfterWritesThatWereNotExamined(t *testing.T) {
	f := newFleet(t)
	f.exec("s2", "INSERT INTO public.u VALUES ('7', '1'), ('8', '1')")
	f.requireAnswered()
	update := func(key string, id int) {
		f.Notes.Row(f.table, schema.Update, schema.Tuple{[]byte(key), fmt.Append(nil, id)})
	}
	update("7", 1)
	f.Notes.Emptied("u", nil)
	f.requireAnswered()
	require.Equal(t, []string{"{7}"}, f.backfills("s2"))

	for id := range maxWritten + 1 {
		update("1", id)
	}
	f.requireAnswered()
	update("8", 1)
	f.Notes.Emptied("u", nil)
	f.requireAnswered()
	require.Equal(t, []string{"{7}", "all"}, f.backfills("s2"))
	require.Empty(t, f.backfills("s3"), "it has no rows")
}

func TestATruncateAsksNothingOfAShardThatHasLeftTheConfiguration(t *testing.T) {
	f := newFleet(t)
	f.requireAnswered()
	f.Placement.Placement().Spec = &placement.Spec{} // only with a placement are a peer's own scans read
	truncate := &batch{kind: emptied, table: "u", peers: []string{"removed"}, ids: []int64{1}}
	missed, err := f.roundFor([]*batch{truncate}).ask(t.Context(), truncate)
	require.NoError(t, err)
	require.Empty(t, missed)
}

func TestWorkersThatWaitForALockedTableLeaveConnectionsForItsCapture(t *testing.T) {
	f := newFleet(t)
	ctx, s2 := t.Context(), f.Shards["s2"]
	lock, err := stacktest.Connect(t, s2.URL).Begin(ctx)
	require.NoError(t, err)
	_, err = lock.Exec(ctx, "LOCK TABLE u")
	require.NoError(t, err)
	var described, workers sync.WaitGroup
	for range s2.MaxConnections() {
		r := (&Worker{Fleet: f.Fleet, Notes: f.Notes, down: map[string]time.Time{}}).newRound(nil, nil)
		described.Add(1)
		workers.Go(func() {
			_, err := r.side(ctx, "s2")
			described.Done()
			assert.NoError(t, err)
			_, _ = r.examine(ctx, "u", []string{"7:1"}, []string{"s2"}) // it may time out
		})
	}
	described.Wait()
	blocked := func() int {
		return len(f.column("s2", "SELECT 'x' FROM pg_locks WHERE NOT granted AND relation = 'public.u'::regclass"))
	}
	require.Eventually(t, func() bool { return blocked() > 0 }, time.Minute, 10*time.Millisecond)
	crowded := func() bool { return blocked() > maxWorkersPerShard }
	require.Never(t, crowded, 300*time.Millisecond, 10*time.Millisecond)
	require.NoError(t, lock.Rollback(ctx))
	workers.Wait()
}
