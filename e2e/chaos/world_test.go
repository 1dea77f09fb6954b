//go:build long

package chaos_test

import (
	"context"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/e2e/zoo"
)

// servers are those that all seeds share. Each fault is healed before its lane ends.
type servers struct {
	kafka      *stack.Kafka
	stores     *stack.Postgres
	search     *stack.Search
	clickHouse *stack.ClickHouse
}

func startServers(t *testing.T) *servers {
	return &servers{
		kafka:  stacktest.NewKafka(t, stack.KafkaOptions{Brokers: rig.Scale(1, 3)}),
		stores: stacktest.NewPostgres(t, stack.PostgresOptions{}),
		search: stacktest.NewSearch(t), clickHouse: stacktest.NewClickHouse(t),
	}
}

// world is one seed's pipeline: two shards on servers of their own, two stores, search, ClickHouse and two processes.
type world struct {
	*rig.Rig
	*servers
	// The pipeline reaches Kafka, the stores and each shard through a proxy.
	toKafka, toStores *stacktest.Proxy
	shards            []*shard

	mu        sync.Mutex
	processes [2]*rig.Process
	apis      [2]string
	// started has every process, with those that have ended.
	started []*rig.Process

	subscriber *rig.Subscriber
	// lanesAtRest are held by a fault of that lane, and by whatever cannot bear one.
	lanesAtRest [laneCount]sync.Mutex

	seed, streams uint64
	// moves is set in runs that move tenants. Each of their migrations reaches both shards, as a cutover requires.
	moves bool
	zoo   *zoo.Zoo

	oracle
	rotator
	*tallies
}

type shard struct {
	*rig.Database
	name string
	// proxy carries the pipeline's connections, and front the test's own, which only a failover disturbs.
	proxy, front *stacktest.Proxy
}

// Of three seeds, one moves tenants, one has no placement in its file, and one has a placement that never changes.
func newWorld(t *testing.T, s *servers, seed uint64, counts *tallies) *world {
	w := &world{servers: s, seed: seed, moves: seed%3 == 0, tallies: counts}
	w.layOut(t, rig.Options{Schema: zoo.Schema + schema, Tables: tables, Indexes: indexes}, stack.PostgresOptions{})
	w.addProxies()
	w.Set("wal.max_retained", maxRetained)
	w.Set("mask_key", "a key for the fault suite")
	const liveMembers = `members: {where: {deleted_at: null}, mask: {email: hash}}`
	w.WithSearch(s.search, `{"*": {}, `+liveMembers+`}`)
	// Updates move a thing in the sort order, and now and then back.
	w.WithAnalytics(s.clickHouse, `{"*": {}, things: {order_by: [email]}, `+liveMembers+`}`)
	w.fill()
	w.zoo = zoo.New(w.Rig, zoo.Options{Route: w.route, Moves: w.moves, Count: w.writes.add}, w.random())
	if seed%3 == 1 {
		w.Set("placement", "")
	}
	w.up()
	if w.moves {
		// Among the faults, a move that is refused for good would only be tried again and again.
		w.Must("reshard", "plan", "--key", "0", "--to", otherShard[w.route("0")])
	}
	return w
}

// layOut creates the shards, on servers of their own, and the stores.
func (w *world) layOut(t *testing.T, application rig.Options, shardServers stack.PostgresOptions) {
	application.Kafka, application.Stores = w.kafka, -1
	application.Servers = []*stack.Postgres{
		stacktest.NewPostgres(t, shardServers), stacktest.NewPostgres(t, shardServers),
	}
	w.Rig = rig.New(t, application)
	w.Set("placement", "{ring: {}}")
	w.Set("backfill.chunk_rows", "200")
	for _, name := range []string{"s1", "s2"} {
		w.AddStore(w.stores)
		w.Shards[name].AllowReplica()
		w.shards = append(w.shards, &shard{Database: w.Shards[name], name: name})
	}
	w.placement = w.Config().Placer()
}

// addProxies puts the proxies that the faults need in front of Kafka, the stores and the shards.
func (w *world) addProxies() {
	w.toKafka, w.toStores = stacktest.NewKafkaProxy(w.T, w.kafka), stacktest.NewProxy(w.T, w.stores.Addr())
	w.Set("kafka.brokers", "%q", strings.Join(w.toKafka.Addrs(), ","))
	for name, store := range w.Stores {
		w.Set("gsi.stores."+name+".url", "%q", w.toStores.URL(store.URL))
	}
	for _, s := range w.shards {
		s.proxy, s.front = stacktest.NewProxy(w.T, s.Server.Addr()), stacktest.NewProxy(w.T, s.Server.Addr())
		w.Set("shards."+s.name+".url", "%q", s.proxy.URL(s.URL))
		s.Reconnect(s.front.URL(s.URL))
	}
}

// up sets the pipeline up, starts its processes and a subscriber, and waits for the first load.
func (w *world) up() {
	w.Must("setup")
	for i := range w.processes {
		w.start(i)
	}
	w.subscriber = w.Subscribe("chaos")
	w.Wait()
}

// down checks the subscriber, runs verify if the targets should pass it, and removes the pipeline.
func (w *world) down(verify bool) {
	w.subscriber.RequireRight()
	w.subscriber.Stop()
	if verify {
		w.Must("verify")
	}
	for _, process := range w.processes {
		process.Stop()
	}
	w.Must("teardown", "--yes", "--targets")
}

// random gives the seed's next stream of numbers, for one goroutine.
func (w *world) random() *rand.Rand {
	w.streams++
	return rand.New(rand.NewPCG(w.seed, w.streams))
}

func (w *world) start(i int) {
	process := w.Start()
	url := process.URL()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.processes[i], w.apis[i] = process, url
	w.started = append(w.started, process)
}

func (w *world) process(i int) (process *rig.Process, api string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.processes[i], w.apis[i]
}

func (w *world) must(err error) { require.NoError(w.T, err) }

func withTimeout() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), 3*rig.Timeout)
}
