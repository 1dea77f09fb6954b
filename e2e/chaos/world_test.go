package chaos_test

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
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

	// moves is set in runs that move tenants. They have no DDL, since shards that differ cannot take part in a move.
	moves bool

	oracle
	faults, writes, checks *tally
}

type shard struct {
	*rig.Database
	name string
	// front is the test's own way in, which only a failover touches.
	proxy, front *stacktest.Proxy
}

func newWorld(t *testing.T, s *servers, moves bool) *world {
	w := &world{servers: s, moves: moves, toKafka: stacktest.NewKafkaProxy(t, s.kafka), toStores: stacktest.NewProxy(t, s.stores.Addr())}
	w.Rig = rig.New(t, rig.Options{
		Kafka: s.kafka, Stores: -1, Schema: schema, Tables: tables, Indexes: indexes,
		Servers: []*stack.Postgres{stacktest.NewPostgres(t, stack.PostgresOptions{}), stacktest.NewPostgres(t, stack.PostgresOptions{})},
	})
	w.Set("kafka.brokers", "%q", strings.Join(w.toKafka.Addrs(), ","))
	w.Set("placement", "{ring: {}}")
	w.Set("backfill.chunk_rows", "200")
	for _, name := range []string{"g1", "g2"} {
		w.Set("gsi.stores."+name+".url", "%q", w.toStores.URL(w.AddStore(s.stores).URL))
	}
	for _, name := range []string{"s1", "s2"} {
		d := w.Shards[name]
		one := &shard{Database: d, name: name, proxy: stacktest.NewProxy(t, d.Server.Addr()), front: stacktest.NewProxy(t, d.Server.Addr())}
		w.Set("shards."+name+".url", "%q", one.proxy.URL(d.URL))
		d.AllowReplica()
		d.Reconnect(one.front.URL(d.URL))
		w.shards = append(w.shards, one)
	}
	w.WithSearch(s.search, "{counters: {}, arrivals: {}, things: {}}")
	// Updates move a thing in the sort order, and now and then back.
	w.WithAnalytics(s.clickHouse, "{counters: {}, arrivals: {}, things: {order_by: [email]}}")
	w.fill()
	w.Must("setup")
	for i := range w.processes {
		w.start(i)
	}
	w.Wait()
	return w
}

func (w *world) start(i int) {
	process := w.Start()
	url := process.URL()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.processes[i], w.apis[i] = process, url
}

func (w *world) process(i int) (process *rig.Process, api string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.processes[i], w.apis[i]
}

func (w *world) must(err error) { require.NoError(w.T, err) }

func patiently() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), 3*rig.Patience)
}
