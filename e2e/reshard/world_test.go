package reshard_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/e2e/shop"
	"github.com/shardstream/shardstream/schema/placement"
)

// world is a pipeline whose shards may take part in moves.
type world struct {
	*rig.Rig
	t    *testing.T
	shop *shop.Shop
	api  atomic.Pointer[string]
}

// newWorld has two shards on a ring, and one index store. It has not been set up.
func newWorld(t *testing.T, o rig.Options) *world {
	t.Helper()
	t.Parallel()
	o.Stores = 1
	w := &world{Rig: rig.New(t, o), t: t}
	w.Set("placement", "{ring: {}}")
	for _, shard := range w.Shards {
		shard.AllowReplica()
	}
	return w
}

// newShop has ten merchants with twenty orders each.
func newShop(t *testing.T) *world {
	t.Helper()
	w := newWorld(t, rig.Options{})
	w.shop = w.FillShop(10, 200)
	return w
}

func (w *world) addShard() {
	shard := w.AddShard(nil)
	shard.Exec(shop.Schema)
	shard.AllowReplica()
}

func (w *world) up() *rig.Process {
	w.t.Helper()
	return w.serving(w.Up())
}

func (w *world) serving(p *rig.Process) *rig.Process {
	w.api.Store(new(p.URL()))
	return p
}

// own names an object in the pipeline's schema on a shard.
func (w *world) own(name string) string { return "shardstream_" + w.Name + "." + name }

// tenantOnS1 gives the nth merchant that s1 starts with.
func (w *world) tenantOnS1(n int) int {
	for merchant := 1; ; merchant++ {
		if w.shop.ShardOf(merchant) == "s1" {
			if n == 0 {
				return merchant
			}
			n--
		}
	}
}

// copyTenant starts to move a merchant from s1 to s2, and waits until the copy is verified.
func (w *world) copyTenant() int {
	w.t.Helper()
	tenant := w.tenantOnS1(0)
	w.Must("reshard", "start", "--key", strconv.Itoa(tenant), "--to", "s2", "--wait")
	return tenant
}

// moveCommand returns the arguments of a reshard command. A cutover gets a budget that a loaded machine can keep, and
// readers get a short grace period.
func moveCommand(action string) []string {
	switch action {
	case "finish", "cancel":
		return []string{"reshard", action, "--grace", "1s"}
	case "switch-reads":
		return []string{"reshard", action}
	}
	return []string{"reshard", action, "--budget", "2s", "--timeout", rig.Timeout.String()}
}

func (w *world) do(actions ...string) {
	w.t.Helper()
	for _, action := range actions {
		w.Must(moveCommand(action)...)
	}
}

func (w *world) refused(text string, args ...string) {
	w.t.Helper()
	outcome := w.Try(args...)
	require.Equal(w.t, 1, outcome.Status, outcome.Output())
	require.Contains(w.t, outcome.Output(), text)
}

func (w *world) awaitStatus(what string, holds func(rig.MoveStatus) bool) {
	w.t.Helper()
	rig.Until(w.t, what, func() bool { return holds(w.MoveStatus()) })
}

func (w *world) awaitWaiting(text string) {
	w.t.Helper()
	w.awaitStatus("the move waits for "+text, func(s rig.MoveStatus) bool { return strings.Contains(s.Waiting, text) })
}

func (w *world) awaitProblem(text string) {
	w.t.Helper()
	w.awaitStatus("the move stops because "+text, func(s rig.MoveStatus) bool {
		return strings.Contains(s.Problem, text)
	})
}

func (w *world) awaitReady() {
	w.t.Helper()
	w.awaitStatus("the copy is verified", func(s rig.MoveStatus) bool { return s.Phase == "ready" })
}

func (w *world) route(merchant int) string {
	w.t.Helper()
	return strings.TrimSpace(w.Must("route", strconv.Itoa(merchant)))
}

func (w *world) placementFile(spec string) string {
	file := filepath.Join(w.Dir, "next.yaml")
	require.NoError(w.t, os.WriteFile(file, []byte(spec), 0o600))
	return file
}

func (w *world) connect(shard string) *pgx.Conn { return stacktest.Connect(w.t, w.Shards[shard].URL) }

func (w *world) exec(conn *pgx.Conn, format string, args ...any) {
	w.t.Helper()
	_, err := conn.Exec(w.t.Context(), fmt.Sprintf(format, args...))
	require.NoError(w.t, err)
}

func insertOrder(merchant, order int) string {
	return fmt.Sprintf(`INSERT INTO orders VALUES (%d, %d, 'ann@example.com', 'Ann', 'paid', 1)`, merchant, order)
}

func (w *world) orders(shard string, merchant int) int {
	w.t.Helper()
	return rig.Value[int](w.Shards[shard], `SELECT count(*) FROM orders WHERE merchant_id = $1`, merchant)
}

func (w *world) requireNotOwner(err error, owner string) placement.NotOwner {
	w.t.Helper()
	refusal, refused := placement.AsNotOwner(err)
	require.True(w.t, refused, "%v", err)
	require.Equal(w.t, owner, refusal.Owner)
	return refusal
}

// writers lists the shards that would accept a write for the merchant now, of those that any placement has given it to.
func (w *world) writers(merchant int) (shards []string) {
	w.t.Helper()
	for name, shard := range w.Shards {
		if rig.Value[bool](shard, `SELECT routing IS NULL FROM `+w.own("ownership")) {
			continue
		}
		_, err := shard.Pool.Exec(w.t.Context(),
			fmt.Sprintf(`BEGIN; INSERT INTO merchants VALUES (%d, '', '', '') ON CONFLICT DO NOTHING; ROLLBACK`,
				merchant))
		if _, refused := placement.AsNotOwner(err); !refused {
			require.NoError(w.t, err)
			shards = append(shards, name)
		}
	}
	return shards
}

// load is running writes that follow the placement.
type load struct {
	*shop.RoutedLoad
	w *world
	// totals are those of each merchant's first order when it began.
	totals map[int]float64
	stop   func() []shop.RoutedWrite
}

func (w *world) write(perSecond float64) *load {
	pools := map[string]*pgxpool.Pool{}
	for name, shard := range w.Shards {
		pools[name] = shard.Pool
	}
	l := &load{w: w, totals: map[int]float64{}, RoutedLoad: &shop.RoutedLoad{
		API: func() string { return *w.api.Load() }, Shards: pools, Merchants: w.shop.Merchants, Clients: 8,
		PerSecond: perSecond,
	}}
	for merchant := 1; merchant <= w.shop.Merchants; merchant++ {
		l.totals[merchant] = w.firstTotal(w.shop.ShardOf(merchant), merchant)
	}
	ctx, cancel := context.WithCancel(w.t.Context())
	var writes []shop.RoutedWrite
	ended := make(chan error, 1)
	go func() {
		var err error
		writes, err = l.Run(ctx)
		ended <- err
	}()
	l.stop = func() []shop.RoutedWrite {
		cancel()
		require.NoError(w.t, <-ended)
		return writes
	}
	l.awaitMore()
	return l
}

func (w *world) firstTotal(shard string, merchant int) float64 {
	return rig.Value[float64](w.Shards[shard],
		`SELECT total::float8 FROM orders WHERE merchant_id = $1 AND order_id = 1`, merchant)
}

// awaitMore returns when each merchant has very likely been written to again.
func (l *load) awaitMore() {
	l.w.t.Helper()
	goal := l.Acknowledged.Load() + int64(5*l.Merchants)
	rig.Until(l.w.t, "more is written", func() bool { return l.Acknowledged.Load() >= goal })
}

// requireEachWriteOnce stops the load. The move must be closed, so that only owners have rows.
func (l *load) requireEachWriteOnce() []shop.RoutedWrite {
	w := l.w
	w.t.Helper()
	writes, keys := l.stop(), []string{"route"}
	for merchant := 1; merchant <= l.Merchants; merchant++ {
		keys = append(keys, strconv.Itoa(merchant))
	}
	owners := strings.Fields(w.Must(keys...))
	var expected, actual []string
	for _, write := range writes {
		expected = append(expected, fmt.Sprintf("%s %d %d 1", owners[write.Merchant-1], write.Merchant, write.Order))
		l.totals[write.Merchant]++
	}
	for name, shard := range w.Shards {
		actual = append(actual, rig.Column[string](shard, `
			SELECT concat_ws(' ', $1::text, merchant_id, order_id, count(item_id))
			FROM orders LEFT JOIN order_items USING (merchant_id, order_id)
			WHERE order_id > $2 GROUP BY merchant_id, order_id`, name, shop.FirstRoutedOrder)...)
	}
	w.RequireSameLines("the shards' new orders", expected, actual)
	for merchant, total := range l.totals {
		require.InDelta(w.t, total, w.firstTotal(owners[merchant-1], merchant), 0.001, "the updates of merchant %d",
			merchant)
	}
	return writes
}
