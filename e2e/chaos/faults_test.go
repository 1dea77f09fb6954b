//go:build long

package chaos_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/retry"
)

// takeover is longer than a frozen process keeps its shards and partitions.
const takeover = 13 * time.Second

// fault breaks something, and has healed it when it returns.
type fault struct {
	kind   string
	inject func(*rand.Rand)
}

// A lane's faults come one after another, and overlap with those of the other lanes.
type lane []fault

// These are the lanes, by what their faults strike.
const (
	onProcesses = iota
	onKafka
	onShards
	onStores
	onTargets
	laneCount
)

// inject goes through the lane's faults in random order, again and again, with a rest after each.
func (w *world) inject(ctx context.Context, on int, faults lane, random *rand.Rand) {
	for {
		for _, i := range random.Perm(len(faults)) {
			if retry.Sleep(ctx, upTo(random, 4*time.Second)) != nil {
				return
			}
			w.injectOne(on, faults[i], random)
		}
	}
}

// injectOne waits while its lane has to rest.
func (w *world) injectOne(on int, f fault, random *rand.Rand) {
	w.lanesAtRest[on].Lock()
	defer w.lanesAtRest[on].Unlock()
	w.T.Log(time.Now().Format(time.StampMilli), f.kind)
	f.inject(random)
	w.faults.add(f.kind)
}

func upTo(random *rand.Rand, most time.Duration) time.Duration {
	return most/10 + time.Duration(random.Int64N(int64(most*9/10)))
}

// hold sleeps for as long as a fault lasts.
func hold(random *rand.Rand) { time.Sleep(upTo(random, 2500*time.Millisecond)) }

func (w *world) lanes(seed uint64) []lane {
	broker := func(random *rand.Rand) *stack.Server { return w.kafka.Brokers[random.IntN(len(w.kafka.Brokers))] }
	anyShard := func(random *rand.Rand) *shard { return w.shards[random.IntN(len(w.shards))] }
	shardServer := func(random *rand.Rand) *stack.Server { return anyShard(random).Server.Server }
	only := func(server *stack.Server) func(*rand.Rand) *stack.Server {
		return func(*rand.Rand) *stack.Server { return server }
	}
	toKafka := func(*rand.Rand) *stacktest.Proxy { return w.toKafka }
	toStores := func(*rand.Rand) *stacktest.Proxy { return w.toStores }
	toShard := func(random *rand.Rand) *stacktest.Proxy { return anyShard(random).proxy }
	killSearch := w.kill("search", only(w.search.Server))
	targets := lane{
		w.freeze("search", only(w.search.Server)), w.freeze("ClickHouse", only(w.clickHouse.Server)),
		w.kill("ClickHouse", only(w.clickHouse.Server)),
		{"request a backfill", func(*rand.Rand) { w.Try("backfill") }},
	}
	// Search takes so long to start that killing it in every run would leave it few other faults to meet.
	if seed%5 == 0 {
		targets = append(targets, fault{killSearch.kind, func(random *rand.Rand) {
			w.searchKills.Add(1)
			killSearch.inject(random)
			w.searchKills.Add(1)
		}})
	}
	return []lane{
		onProcesses: append(lane{
			{"kill a process", func(random *rand.Rand) { w.restartProcess(random, (*rig.Process).Kill) }},
			{"stop a process", func(random *rand.Rand) { w.restartProcess(random, (*rig.Process).Stop) }},
			{"freeze a process", func(random *rand.Rand) { freeze(w.reader(random), func() { hold(random) }) }},
		}, w.inFlightFaults()...),
		onKafka: append(network("Kafka", toKafka), w.kill("a broker", broker), w.freeze("a broker", broker),
			w.stop("a broker", broker)),
		onShards: append(network("a shard", toShard), w.kill("a shard", shardServer), w.freeze("a shard", shardServer),
			w.stop("a shard", shardServer),
			fault{"fail a shard over", func(random *rand.Rand) { w.failOver(anyShard(random), random.IntN(2) == 0) }},
			fault{"pass the limit on WAL", func(random *rand.Rand) { w.overfillWAL(anyShard(random)) }},
			fault{"drop a slot", func(random *rand.Rand) { w.dropSlot(anyShard(random)) }}),
		onStores: append(network("the stores", toStores), w.kill("the stores", only(w.stores.Server)),
			w.freeze("the stores", only(w.stores.Server))),
		onTargets: targets,
	}
}

// inFlightFaults strike while a process has sent records that Kafka has not stored.
func (w *world) inFlightFaults() lane {
	return lane{
		{"freeze a process until another takes over", w.freezeInFlight},
		{"kill both processes with records on their way to Kafka", w.killInFlight},
	}
}

// injectAlone lets the watchers see the recovery from each fault. Among other faults, a backfill soon hides the damage.
func (w *world) injectAlone(faults lane, random *rand.Rand) {
	for _, f := range faults {
		ctx, stopRotating := context.WithCancel(context.Background())
		var rotating sync.WaitGroup
		forRotating := w.random()
		rotating.Go(func() { w.keepRotating(ctx, forRotating) })
		f.inject(random)
		stopRotating()
		rotating.Wait()
		w.faults.add(f.kind)
		w.Wait()
		checked := w.checks.count(completeLookups)
		rig.Until(w.T, "lookups are complete again", func() bool {
			return w.checks.count(completeLookups) > checked+200
		})
	}
}

func network(peer string, pick func(*rand.Rand) *stacktest.Proxy) lane {
	spoil := func(kind string, with func(*stacktest.Proxy)) fault {
		return fault{kind + " " + peer, func(random *rand.Rand) {
			proxy := pick(random)
			with(proxy)
			hold(random)
			proxy.Restore()
		}}
	}
	return lane{
		spoil("cut connections to", (*stacktest.Proxy).Refuse),
		spoil("black-hole", (*stacktest.Proxy).BlackHole),
		spoil("lose answers from", (*stacktest.Proxy).DropResponses),
		spoil("delay", func(proxy *stacktest.Proxy) { proxy.Delay(150*time.Millisecond, 150*time.Millisecond) }),
	}
}

func (w *world) outage(
	kind string, pick func(*rand.Rand) *stack.Server, end func(context.Context, *stack.Server) error,
) fault {
	return fault{kind, func(random *rand.Rand) {
		ctx, cancel := withTimeout()
		defer cancel()
		server := pick(random)
		w.must(end(ctx, server))
		hold(random)
		w.must(server.Start(ctx))
	}}
}

func (w *world) kill(name string, pick func(*rand.Rand) *stack.Server) fault {
	return w.outage("kill "+name, pick, func(_ context.Context, server *stack.Server) error { return server.Kill() })
}

func (w *world) freeze(name string, pick func(*rand.Rand) *stack.Server) fault {
	return w.outage("freeze "+name, pick, func(_ context.Context, server *stack.Server) error {
		return server.Freeze()
	})
}

func (w *world) stop(name string, pick func(*rand.Rand) *stack.Server) fault {
	return w.outage("stop "+name, pick, func(ctx context.Context, server *stack.Server) error {
		return server.Stop(ctx)
	})
}

func (w *world) restartProcess(random *rand.Rand, end func(*rig.Process)) {
	i := random.IntN(len(w.processes))
	process, _ := w.process(i)
	end(process)
	hold(random)
	w.start(i)
}

// reader prefers a process that reads a shard.
func (w *world) reader(random *rand.Rand) *rig.Process {
	i := random.IntN(len(w.processes))
	process, _ := w.process(i)
	if process.Metric("shardstream_capture_reading") == 0 {
		process, _ = w.process(1 - i)
	}
	return process
}

func freeze(process *rig.Process, meanwhile func()) {
	process.Freeze()
	meanwhile()
	process.Thaw()
}

// freezeInFlight has the process wake with records to send again, after another has published newer ones.
func (w *world) freezeInFlight(random *rand.Rand) {
	process := w.reader(random)
	w.toKafka.BlackHole()
	time.Sleep(time.Second)
	freeze(process, func() {
		w.toKafka.Cut()
		w.toKafka.Restore()
		time.Sleep(takeover)
	})
}

// killInFlight holds records up for longer than the slot takes to be acknowledged, and then loses them.
func (w *world) killInFlight(*rand.Rand) {
	for range 35 {
		w.toKafka.BlackHole() // Kafka's own lane may lift it
		time.Sleep(100 * time.Millisecond)
	}
	for i := range w.processes {
		process, _ := w.process(i)
		process.Kill()
	}
	w.toKafka.Cut()
	w.toKafka.Restore()
	for i := range w.processes {
		w.start(i)
	}
}

// failOver stops the primary cleanly, so the standby has every commit and no counter really goes back.
// The slot survives only if it has been synchronised by then.
func (w *world) failOver(s *shard, syncSlots bool) {
	ctx, cancel := withTimeout()
	defer cancel()
	options := stack.StandbyOptions{Slot: stacktest.Name("standby"), SyncSlots: syncSlots && s.Server.Major() >= 17}
	standby := stacktest.NewStandby(w.T, s.Server, options)
	for deadline := time.Now().Add(5 * time.Second); options.SyncSlots && time.Now().Before(deadline); {
		if standby.Exec(ctx, `SELECT 1 / count(*) FROM pg_replication_slots WHERE synced AND NOT temporary`) == nil {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	w.must(s.Server.Stop(ctx))
	w.must(standby.Promote(ctx))
	s.Server = standby
	s.proxy.Retarget(standby.Addr())
	s.front.Retarget(standby.Addr())
}

func (w *world) dropSlot(s *shard) {
	ctx, cancel := withTimeout()
	defer cancel()
	w.must(retry.For(ctx, 0, func() error {
		return s.Server.Exec(ctx, `SELECT pg_terminate_backend(active_pid, 1000), pg_drop_replication_slot(slot_name)
			FROM pg_replication_slots WHERE slot_type = 'logical'`)
	}))
}
