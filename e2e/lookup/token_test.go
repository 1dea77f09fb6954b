package lookup_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/e2e/shop"
	"github.com/shardstream/shardstream/gsi/client"
)

// writeThenRead has four clients each insert a merchant and read it back at once, beside other writes.
// It reports the reads' times.
func writeThenRead(
	t *testing.T, r *rig.Rig, s *shop.Shop, router *client.Router, read func(ctx context.Context, round int,
		id, email string, token client.Token) error,
) {
	t.Helper()
	stop := r.Write(s, &shop.Load{Clients: 4, PerSecond: rig.Scale(100.0, 1000.0), Orders: 100})
	times := make([]time.Duration, rig.Scale(200, 10_000))
	g, ctx := errgroup.WithContext(within(t, time.Hour))
	g.SetLimit(4)
	for round := range times {
		g.Go(func() error {
			id, email := strconv.Itoa(1000+round), fmt.Sprintf("new%d@example.com", round)
			token, err := router.Write(ctx, id, func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, `INSERT INTO merchants VALUES ($1, 'New', $2, 'DE')`, id, email)
				return err
			})
			if err != nil {
				return err
			}
			started := time.Now()
			defer func() { times[round] = time.Since(started) }()
			return read(ctx, round, id, email, token)
		})
	}
	require.NoError(t, g.Wait())
	stop()
	slices.Sort(times)
	t.Logf("%d rounds, no miss: p50 %v, p99 %v", len(times), times[len(times)/2], times[len(times)*99/100])
}

func TestALookupWithATokenNeverMissesTheWrite(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.Set("placement", "{ring: {}}")
	s := r.FillShop(10, 100)
	process := r.Up()
	api := client.New(process.URL(), client.Options{})
	writeThenRead(t, r, s, newRouter(t, r, api),
		func(ctx context.Context, _ int, id, email string, token client.Token) error {
			found, err := api.Lookup(ctx, "merchants_by_email",
				client.Key{email}, client.Query{After: []client.Token{token}})
			if err == nil && (len(found.Matches) != 1 || found.Matches[0].ShardKey != id) {
				return fmt.Errorf("missed merchant %s: %+v", id, found)
			}
			return err
		})
	// Beside other tests, a write can take longer to arrive than the poll does.
	polled := process.Metric(`shardstream_token_waits_total{outcome="polled"`)
	require.Greater(t, process.Metric(`shardstream_token_waits_total{outcome="woken"`), rig.Scale(0, polled))
}

func TestAPinnedReadUsesAReplicaOnlyOnceItHasTheWrite(t *testing.T) {
	t.Parallel()
	primary := stacktest.NewPostgres(t, stack.PostgresOptions{})
	r := rig.New(t, rig.Options{Servers: []*stack.Postgres{primary}, Stores: 1})
	s, shard := r.FillShop(10, 100), r.Shards["s1"]
	standby := stacktest.NewStandby(t, primary, stack.StandbyOptions{
		Settings: map[string]string{"recovery_min_apply_delay": "20ms"},
	})
	r.Set("placement", "{ring: {}}")
	r.Set("shards.s1.replicas", "[%q]", standby.URLFor(shard.Role, shard.Password, shard.Name))
	r.Must("setup")
	router := newRouter(t, r, client.New(r.Start("--roles", "api").URL(), client.Options{}))
	read := func(ctx context.Context, id string, token client.Token) (onReplica bool, err error) {
		err = router.Read(ctx, id, token, func(conn *pgx.Conn) error {
			return conn.QueryRow(ctx, `SELECT pg_is_in_recovery() FROM merchants WHERE merchant_id = $1`, id).
				Scan(&onReplica)
		})
		return onReplica, err
	}
	first, places := client.Token{}, make([]bool, rig.Scale(200, 10_000))
	writeThenRead(t, r, s, router, func(ctx context.Context, round int, id, _ string, token client.Token) (err error) {
		if round == 0 {
			first = token
		}
		places[round], err = read(ctx, id, token)
		return err
	})
	require.Contains(t, places, false)
	rig.Until(t, "the replica serves a write that it has replayed", func() bool {
		onReplica, err := read(t.Context(), "1000", first)
		require.NoError(t, err)
		return onReplica
	})
	onReplica, err := read(t.Context(), "1000", client.Token{Shard: "former", LSN: 1})
	require.NoError(t, err)
	require.False(t, onReplica, "another shard's LSN says nothing of it")

	require.NoError(t, standby.Freeze())
	onReplica, err = read(t.Context(), "1000", first)
	require.NoError(t, standby.Thaw())
	require.NoError(t, err)
	require.False(t, onReplica)
}

func TestATokenNeedsNoHeartbeatAndIsNotMetByLostHistory(t *testing.T) {
	t.Parallel()
	primary := stacktest.NewPostgres(t, stack.PostgresOptions{
		Settings: map[string]string{"wal_writer_delay": "10s", "autovacuum": "off"},
	})
	r := people(t, byEmail, rig.Options{Servers: []*stack.Postgres{primary}, Stores: 1})
	shard := r.Shards["s1"]
	proxy := behindProxy(r, "shards.s1", shard)
	r.Must("setup")
	api, capture := r.Start("--roles", "gsi,api"), r.Start("--roles", "capture")
	r.Wait()
	token := func() string {
		return "after=s1:" + rig.Value[string](shard, `SELECT pg_current_wal_insert_lsn()::text`)
	}

	heartbeats := begin(t, shard, `SELECT FROM shardstream_`+r.Name+`.state FOR UPDATE`)
	shard.Exec(`SET LOCAL synchronous_commit = off; INSERT INTO people VALUES (0, 1, 'unflushed')`)
	require.Len(t, holders(t, api.Lookup("by_email", "unflushed", token(), "timeout=1m")), 1)
	// The insert position is now past a page's header, where no record ends.
	add(r, 0, 2, "boundary")
	shard.AsSuperuser(`SELECT pg_switch_wal()`)
	require.Len(t, holders(t, api.Lookup("by_email", "boundary", token(), "timeout=1m")), 1)
	require.NoError(t, heartbeats.Rollback(t.Context()))

	standby := stacktest.NewStandby(t, primary, stack.StandbyOptions{})
	require.NoError(t, standby.Stop(t.Context()))
	shard.AsSuperuser(`SELECT pg_switch_wal()`)
	add(r, 0, 3, "lost")
	require.Len(t, holders(t, api.Lookup("by_email", "lost", token(), "timeout=1m")), 1)
	capture.Kill()
	require.NoError(t, primary.Kill())
	require.NoError(t, standby.Start(t.Context()))
	require.NoError(t, standby.Promote(t.Context()))
	proxy.Retarget(standby.Addr())
	shard.Reconnect(proxy.URL(shard.URL))
	add(r, 0, 4, "after the failover")
	below := token()
	requireProblem(t, http.StatusGatewayTimeout, "has not reached",
		api.Lookup("by_email", "after the failover", below, "timeout=2s", "max_staleness=1h"))
	r.Start("--roles", "capture")
	require.Len(t, holders(t, api.Lookup("by_email", "after the failover", below, "timeout=1m")), 1)
}

func TestAWaitThatCannotEndTimesOutAndTooManyAreRefused(t *testing.T) {
	t.Parallel()
	r := people(t, byEmail, rig.Options{Stores: 1})
	r.Set("api.max_waiting", "2")
	s1 := behindProxy(r, "shards.s1", r.Shards["s1"])
	r.Must("setup")
	api, capture := r.Start("--roles", "gsi,api"), r.Start("--roles", "capture")
	app := connect(t, r, api)
	old := []client.Token{app.write(0, "both"), app.write(1, "both")}
	require.Len(t, app.find("both", client.Query{After: old}), 2)

	waits, giveUp := context.WithCancel(app.ctx)
	ended := make(chan error, 3)
	for range 3 {
		go func() {
			_, err := app.Lookup(waits, "by_email", client.Key{"both"}, client.Query{
				After: []client.Token{{Shard: "s2", LSN: 1 << 60}},
			})
			ended <- err
		}()
	}
	refused := <-ended
	require.ErrorIs(t, refused, client.ErrOverloaded)
	var refusal *client.Error
	require.ErrorAs(t, refused, &refusal)
	require.Equal(t, time.Second, refusal.RetryAfter)
	require.Len(t, app.find("both", client.Query{After: old[:1]}), 2, "other shards' writes have their own queue")
	giveUp()
	rig.Until(t, "the places are free again", func() bool {
		return api.Metric(`shardstream_token_waits_total{outcome="failed"`) == 2
	})

	capture.Stop()
	late := client.Query{After: []client.Token{app.write(2, "late")}}
	rig.Until(t, "the server's refusal beats the client's own deadline", func() bool {
		_, err := app.Lookup(within(t, 3*time.Second), "by_email", client.Key{"late"}, late)
		require.Error(t, err)
		return errors.Is(err, client.ErrNotReached)
	})
	require.Len(t, app.find("both", client.Query{After: old[:1]}), 2)
	s1.BlackHole()
	require.Len(t, app.find("both", client.Query{After: old[:1]}), 2)
}
