package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/gsi/client"
	"github.com/shardstream/shardstream/schema/placement"
)

const waitLimit = time.Minute

func TestMain(m *testing.M) { stacktest.Main(m) }

// cluster is two shards, and an API that says what the test tells it to.
type cluster struct {
	shards  map[string]*pgx.Conn
	proxy   *stacktest.Proxy
	routing atomic.Pointer[placement.Routing]
	polls   atomic.Int64
	router  *client.Router
}

func newCluster(t *testing.T, maxAge time.Duration) *cluster {
	server := stacktest.Postgres(t)
	c := &cluster{shards: map[string]*pgx.Conn{}, proxy: stacktest.NewProxy(t, server.Addr())}
	c.place(1, "s1")
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		c.polls.Add(1)
		if routing := c.routing.Load(); routing == nil || json.NewEncoder(w).Encode(routing) != nil {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	t.Cleanup(api.Close)
	shards := map[string]client.Shard{}
	for _, name := range []string{"s1", "s2"} {
		url := stacktest.Database(t, server).URL
		shards[name], c.shards[name] = client.Shard{URL: c.proxy.URL(url)}, stacktest.Connect(t, url)
		_, err := c.shards[name].Exec(t.Context(),
			`CREATE TABLE notes (id integer PRIMARY KEY DEFERRABLE INITIALLY DEFERRED)`)
		require.NoError(t, err)
	}
	var err error
	c.router, err = client.NewRouter(t.Context(), client.New(api.URL, client.Options{}),
		client.RouterOptions{Shards: shards, MaxAge: maxAge})
	require.NoError(t, err)
	t.Cleanup(c.router.Close)
	return c
}

func (c *cluster) place(epoch int64, owner string) {
	c.routing.Store(&placement.Routing{
		Epoch: epoch, Shards: []string{"s1", "s2"}, Spec: &placement.Spec{Directory: map[string]string{"7": owner}},
	})
}

func (c *cluster) notes(t *testing.T, shard string) (count int) {
	require.NoError(t, c.shards[shard].QueryRow(t.Context(), `SELECT count(*) FROM notes`).Scan(&count))
	return count
}

func TestARouterFollowsThePlacementAndKeepsItForABoundedTime(t *testing.T) {
	c := newCluster(t, 2*time.Second)
	owner := func() string {
		_, shard, err := c.router.Pool("7")
		if errors.Is(err, client.ErrStalePlacement) {
			return "stale"
		}
		return shard
	}
	c.place(2, "s2")
	require.Eventually(t, func() bool { return owner() == "s2" }, waitLimit, time.Millisecond)
	_, _, err := c.router.Pool("8")
	require.ErrorIs(t, err, client.ErrNotPlaced)

	// A process that is behind neither takes the router back nor confirms what it knows.
	c.place(1, "s1")
	require.Eventually(t, func() bool { return owner() != "s2" }, waitLimit, time.Millisecond)
	require.Equal(t, "stale", owner())
	c.place(2, "s2")
	require.Eventually(t, func() bool { return owner() == "s2" }, waitLimit, time.Millisecond)
}

func TestARefusedWriteRunsAgainOnTheNewOwnerThoughTheAPIIsDown(t *testing.T) {
	c := newCluster(t, 0)
	c.routing.Store(nil)
	polls := c.polls.Load()
	require.Eventually(t, func() bool { return c.polls.Load() > polls+1 }, waitLimit, time.Millisecond)
	_, err := c.shards["s1"].Exec(t.Context(), fmt.Sprintf(`
		CREATE FUNCTION fence() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '%s' USING ERRCODE = '%s'; END $$;
		CREATE TRIGGER fence AFTER INSERT ON notes FOR EACH ROW EXECUTE FUNCTION fence()`,
		fmt.Sprintf(placement.NotOwnerFormat, "s2", "2"), placement.NotOwnerState))
	require.NoError(t, err)
	token, err := c.router.Write(t.Context(), "7", func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), `INSERT INTO notes VALUES (1)`)
		return err
	})
	require.NoError(t, err)
	require.Equal(t, "s2", token.Shard)
	require.Equal(t, []int{0, 1}, []int{c.notes(t, "s1"), c.notes(t, "s2")})
}

func TestAWriteWhoseOutcomeIsUnknownIsNeverRunAgain(t *testing.T) {
	c := newCluster(t, 0)
	runs := 0
	write := func(ctx context.Context, beforeCommit func()) error {
		_, err := c.router.Write(ctx, "7", func(tx pgx.Tx) error {
			runs++
			_, err := tx.Exec(ctx, `INSERT INTO notes VALUES (1)`)
			beforeCommit()
			return err
		})
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- write(t.Context(), c.proxy.DropResponses) }()
	for c.notes(t, "s1") == 0 {
		require.Empty(t, ended)
		time.Sleep(5 * time.Millisecond)
	}
	c.proxy.Restore()
	c.proxy.Cut()
	require.ErrorIs(t, <-ended, client.ErrOutcomeUnknown)

	refused := write(t.Context(), func() {})
	require.ErrorContains(t, refused, "23505")
	require.NotErrorIs(t, refused, client.ErrOutcomeUnknown)
	require.Equal(t, 2, runs)
}
