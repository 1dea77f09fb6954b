package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/shardstream/shardstream/internal/retry"
)

const (
	lookupShards = 8
	// manyClients keep both cores busy. With fewClients, the cores are idle for a fifth of the time.
	manyClients, fewClients = 128, 32
	lookupsMetric           = "lookups/s"
	scatterGather           = "scatter-gather"
	scatterMode             = "&mode=scatter"
	emptyHandler            = "empty handler"
	// handlerArgument makes this program a server that gives every request the next argument.
	handlerArgument = "serve-handler"
)

// loadedIndex is an index with one order for each key, whose pipeline is running but for the api role.
type loadedIndex struct {
	*pipeline
	keys int
}

func (b *bench) newLoadedIndex(ctx context.Context, keys int) (*loadedIndex, error) {
	f, err := b.newFilledFleet(ctx, overShards(lookupShards), keys, "CREATE INDEX ON orders (lower(customer_email))")
	if err != nil {
		return nil, err
	}
	return b.loadIndex(ctx, f, byEmail(), keys)
}

func (b *bench) loadIndex(ctx context.Context, f *fleet, index object, keys int) (*loadedIndex, error) {
	target := indexOver(index, f.store)
	target["api"] = object{"listen": "127.0.0.1:0", "scatter": true}
	p, err := b.newPipeline(ctx, f, target)
	if err != nil {
		return nil, err
	}
	running, err := p.start("capture", "gsi")
	if err != nil {
		return nil, err
	}
	if err := p.wait(ctx); err != nil {
		return nil, running.explain(err)
	}
	return &loadedIndex{p, keys}, errors.Join(p.requireEntries(ctx, keys),
		f.store.exec(ctx, "VACUUM ANALYZE", "CHECKPOINT"))
}

func (x *loadedIndex) size() string {
	return fmt.Sprintf("%s keys on %d shards", count(x.keys), lookupShards)
}

// lookupServer is a way to answer lookups.
type lookupServer struct {
	name  string
	start func(round int) (*process, error)
	ask   func(*lookupClient) error
	// keys is how many each request asks for.
	keys int
}

func (x *loadedIndex) api(name, parameters string) lookupServer {
	return lookupServer{name, func(round int) (*process, error) {
		if name == ours {
			return x.startMeasured(round, "api")
		}
		return x.start("api")
	}, func(c *lookupClient) error { return c.mustFind(1+rand.IntN(x.keys), parameters) }, 1}
}

func (x *loadedIndex) batches() lookupServer {
	s := x.api("ours, 100 a request", "")
	s.keys, s.ask = 100, func(c *lookupClient) error { return c.mustFindBatch(s.keys, x.keys) }
	return s
}

const typicalAnswer = `{"matches":[{"shard":"s1","shard_key":"457",` +
	`"key":{"merchant_id":"457","order_id":"123456"},"include":{"status":"new"}}],` +
	`"complete":true,"as_of":"2027-01-02T10:00:00.000Z","next":null,"epoch":1}`

// fixed is a net/http handler that does no work.
func (x *loadedIndex) fixed(name, answer string) lookupServer {
	return lookupServer{name, func(int) (*process, error) { return x.spawn("/proc/self/exe", handlerArgument, answer) },
		func(c *lookupClient) error {
			_, err := c.lookup(1+rand.IntN(x.keys), "")
			return err
		}, 1}
}

func serveHandler(answer []byte) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, `{"address":%q}`+"\n", listener.Addr())
	return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if len(answer) > 0 {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Cache-Control", "no-store")
			_, _ = w.Write(answer) // the client reports a failure
		}
	}))
}

// warm starts the server, and uses it until its pools are full.
func (x *loadedIndex) warm(
	ctx context.Context, s lookupServer, round, connections int,
) (*process, []*lookupClient, error) {
	running, err := s.start(round)
	if err != nil {
		return nil, nil, err
	}
	clients, err := x.dialLookups(ctx, running, connections)
	if err == nil {
		_, err = saturate(clients, s.ask, 500*time.Millisecond)
	}
	return running, clients, err
}

func saturate(clients []*lookupClient, ask func(*lookupClient) error, length time.Duration) (int, error) {
	var answered atomic.Int64
	end := time.Now().Add(length)
	err := inParallel(clients, func(_ int, c *lookupClient) error {
		for ; time.Now().Before(end); answered.Add(1) {
			if err := ask(c); err != nil {
				return err
			}
		}
		return nil
	})
	return int(answered.Load()), err
}

func lookupRate(connections int) func(context.Context, *bench) (outcome, error) {
	return func(ctx context.Context, b *bench) (outcome, error) { return b.saturateLookups(ctx, connections) }
}

func (b *bench) saturateLookups(ctx context.Context, connections int) (outcome, error) {
	x, err := b.newLoadedIndex(ctx, b.sized(1_000_000))
	if err != nil {
		return outcome{}, err
	}
	length := b.lasting(2 * time.Second)
	var contenders []contender
	for _, s := range []lookupServer{
		x.api(ours, ""), x.api(scatterGather, scatterMode), x.fixed(emptyHandler, ""),
		x.fixed("fixed answer", typicalAnswer), x.batches(),
	} {
		contenders = append(contenders, contender{s.name, func(ctx context.Context, round int) (sample, error) {
			running, clients, err := x.warm(ctx, s, round, connections)
			if err != nil {
				return nil, err
			}
			m := startMeter(running.account(), postgresAccount(append(x.fleet.shards, x.fleet.store)...))
			answered, err := saturate(clients, s.ask, length)
			if err != nil {
				return nil, err
			}
			return withPeak(m.read().throughput(lookupsMetric, answered*s.keys), running.pid())
		}})
	}
	return b.compare(ctx, fmt.Sprintf("%s, %d connections for %s", x.size(), connections, length), contenders,
		atLeast(4, lookupsMetric, scatterGather), atLeast(0.5, lookupsMetric, emptyHandler))
}

const (
	stall        = 400 * time.Millisecond
	pacedLookups = 500
)

func lookupStall(ctx context.Context, b *bench) (outcome, error) {
	const unstalled, unmoved = "no stall", 1.5
	x, err := b.newLoadedIndex(ctx, b.sized(100_000))
	if err != nil {
		return outcome{}, err
	}
	length := b.lasting(2 * time.Second)
	size := fmt.Sprintf("%s, %d lookups/s for %s, in which one shard stalls for %s",
		x.size(), pacedLookups, length, stall)
	return b.compare(ctx, size, []contender{
		x.paced(x.api(ours, ""), length, true), x.paced(x.api(unstalled, ""), length, false),
		x.paced(x.api(scatterGather, scatterMode), length, true),
	}, atMost(unmoved, p99, unstalled))
}

func (x *loadedIndex) paced(s lookupServer, length time.Duration, stalled bool) contender {
	return contender{s.name, func(ctx context.Context, round int) (sample, error) {
		_, clients, err := x.warm(ctx, s, round, manyClients)
		if err != nil {
			return nil, err
		}
		// The processes are listed beforehand, since the search would itself delay some lookups.
		var frozen []int
		if stalled {
			frozen = readProcesses().family(x.fleet.shards[0].server.PID())
		}
		thawed := make(chan struct{})
		go func() {
			defer close(thawed)
			for _, step := range []struct {
				after  time.Duration
				signal syscall.Signal
			}{{(length - stall) / 2, syscall.SIGSTOP}, {stall, syscall.SIGCONT}} {
				_ = retry.Sleep(ctx, step.after) // an early end must still thaw
				for _, pid := range frozen {
					_ = syscall.Kill(pid, step.signal) // a backend may have ended
				}
			}
		}()
		delays, err := newSchedule(pacedLookups, length).
			run(ctx, len(clients), func(_ context.Context, client, _ int) error {
				return s.ask(clients[client])
			})
		<-thawed
		return delaySample(delays), err
	}}
}
