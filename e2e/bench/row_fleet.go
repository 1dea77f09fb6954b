package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/shardstream/shardstream/internal/balance"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
)

const (
	fleetProcesses = 4
	// fleetPoll is slow, since each poll asks many databases.
	fleetPoll = 200 * time.Millisecond

	aloneIdle    = "one process, idle, % core"
	afterKill    = "takeover after kill, s"
	afterFreeze  = "takeover after freeze, s"
	memoryGrowth = "memory, end over start"
)

// spreadOut is a pipeline on several processes. The first has every role, and the others only capture.
type spreadOut struct {
	*pipeline
	control   *control.DB
	processes []*process
}

// largeFleet runs once, whatever -runs says, since its processes carry their memory from one step to the next.
func largeFleet(ctx context.Context, b *bench) (outcome, error) {
	shards := fleetProcesses * max(2, int(64*b.scale))
	w := overShards(shards)
	w.shardsPerServer = 16
	f, err := b.newFleet(ctx, w)
	if err != nil {
		return outcome{}, err
	}
	p, first, err := b.livePipeline(ctx, f, 0)
	if err != nil {
		return outcome{}, err
	}
	db, err := control.Open(p.config)
	if err != nil {
		return outcome{}, err
	}
	defer db.Pool.Close()
	ctx, cancel := context.WithTimeout(ctx, 4*b.timeout())
	defer cancel()
	measured, err := (&spreadOut{p, db, []*process{first}}).measure(ctx)
	return outcome{
		fmt.Sprintf("%d shard databases, %d to a server, on %d processes", shards, w.shardsPerServer, fleetProcesses),
		[]series{{ours, []sample{measured}}},
		[]goal{
			atMost(idleTarget*float64(max(shards, idleShards))/idleShards, aloneIdle, ""),
			atMost(15, afterKill, ""), atMost(15, afterFreeze, ""), atMost(1.25, memoryGrowth, ""),
		},
	}, first.explain(err)
}

// measure fails unless the shards end up evenly spread after each step, and every row reaches the index.
func (s *spreadOut) measure(ctx context.Context) (measured sample, err error) {
	note := func(metric string, measure func(context.Context) (float64, error)) (value float64) {
		if err == nil {
			value, err = measure(ctx)
			measured = append(measured, reading{metric, value})
		}
		return value
	}
	memoryOf := func(i int) func(context.Context) (float64, error) {
		return func(context.Context) (float64, error) { return memoryMB(s.processes[i].pid(), "VmRSS:") }
	}
	note(aloneIdle, s.idleShare(func() account { return s.processes[0].account() }))
	note("one process, MB", memoryOf(0))
	note("until spread over four, s", s.fillUp)
	note("capture alone, idle, % core", s.idleShare(func() account { return s.processes[1].account() }))
	note("Postgres, idle, % core", s.idleShare(func() account { return postgresAccount(s.fleet.shards...) }))
	note("Kafka, idle, % core", s.idleShare(s.kafkaAccount))
	before := note("capture alone, MB", memoryOf(1))
	note(afterKill, s.takeover(syscall.SIGKILL))
	note("until spread again, s", s.fillUp)
	note(afterFreeze, s.takeover(syscall.SIGSTOP))
	note("until spread once more, s", s.fillUp)
	note("connections to a shard", s.settledConnections)
	after := note("capture alone, MB at the end", memoryOf(1))
	if err != nil {
		return nil, err
	}
	return append(measured, reading{memoryGrowth, after / before}), s.requireStillWorking(ctx)
}

func (s *spreadOut) idleShare(of func() account) func(context.Context) (float64, error) {
	return func(ctx context.Context) (float64, error) {
		if err := retry.Sleep(ctx, settleTime); err != nil {
			return 0, err
		}
		shares, err := idleShares(ctx, s.lasting(idleTime), of())
		if err != nil {
			return 0, err
		}
		return shares[0].value, nil
	}
}

// fillUp starts the processes that are missing, and gives the seconds until each reads an equal share.
func (s *spreadOut) fillUp(ctx context.Context) (float64, error) {
	started := time.Now()
	for len(s.processes) < fleetProcesses {
		running, err := s.start("capture")
		if err != nil {
			return 0, err
		}
		s.processes = append(s.processes, running)
	}
	even := slices.Repeat([]int{len(s.fleet.shards) / fleetProcesses}, fleetProcesses)
	err := retry.Poll(ctx, fleetPoll, func() (bool, error) {
		roster, err := s.control.ReadRoster(ctx)
		readers := slices.Collect(maps.Values(balance.Readers(roster)))
		byReader := lists.Group(readers, func(id string) string { return id })
		shares := lists.Map(lists.Keys(byReader), func(id string) int { return len(byReader[id]) })
		if err != nil || !slices.Equal(shares, even) {
			return false, err
		}
		walsenders, err := s.walsenders(ctx)
		return len(walsenders) == len(s.fleet.shards), err
	})
	return time.Since(started).Seconds(), err
}

// takeover ends or freezes the last process, and gives the seconds until all of its shards stream again.
func (s *spreadOut) takeover(signal syscall.Signal) func(context.Context) (float64, error) {
	return func(ctx context.Context) (float64, error) {
		before, err := s.walsenders(ctx)
		if err != nil {
			return 0, err
		}
		victim, started, old := s.processes[fleetProcesses-1].command.Process, time.Now(), lists.Set(before)
		s.processes = s.processes[:fleetProcesses-1]
		defer victim.Kill() //nolint:errcheck // it may have ended
		if err := victim.Signal(signal); err != nil {
			return 0, err
		}
		err = retry.Poll(ctx, fleetPoll, func() (bool, error) {
			now, err := s.walsenders(ctx)
			replaced := len(lists.Filter(now, func(pid int) bool { return !old[pid] }))
			return len(now) == len(before) && replaced >= len(before)/fleetProcesses, err
		})
		return time.Since(started).Seconds(), err
	}
}

// onServers joins the answers of each server to a query of one column.
func (s *spreadOut) onServers(ctx context.Context, sql string) (all []int, _ error) {
	for _, d := range oneOfEachServer(s.fleet.shards) {
		found, err := valueOf[[]int](ctx, d, "SELECT ARRAY("+sql+")")
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// walsenders gives the process id of each that holds a slot.
func (s *spreadOut) walsenders(ctx context.Context) ([]int, error) {
	return s.onServers(ctx, "SELECT active_pid FROM pg_replication_slots WHERE active")
}

// settledConnections gives the mean over the shards, without the walsender, once the pools have let go of what
// starting the sessions took.
func (s *spreadOut) settledConnections(ctx context.Context) (float64, error) {
	if err := retry.Sleep(ctx, s.lasting(80*time.Second)); err != nil {
		return 0, err
	}
	open, err := s.onServers(ctx, `SELECT pid FROM pg_stat_activity
		WHERE application_name = 'shardstream' AND backend_type = 'client backend'`)
	return float64(len(open)) / float64(len(s.fleet.shards)), err
}
