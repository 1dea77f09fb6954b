package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"
)

const (
	changeRate  = "changes/s"
	recvlogical = "pg_recvlogical"
	// peerPublication has the workload's tables. Each run of a peer reads its own copy of the fleet's template slot.
	peerPublication = "peers"
)

// backlog is committed changes that no reader has seen, loaded once for all runs.
type backlog struct {
	*bench
	fleet     *fleet
	changes   int
	pipelines []*pipeline
	template  string
	// ends has each shard's WAL position after the last change.
	ends []string
	// countsStart starts the clock with the process even for one shard.
	countsStart bool
}

// newBacklog loads a backlog, with a pipeline for each time that capture is to drain it.
func (b *bench) newBacklog(ctx context.Context, w workload, changes, pipelines int) (l *backlog, err error) {
	l = &backlog{bench: b, changes: changes, template: b.newName("template"), ends: make([]string, w.shards)}
	if l.fleet, err = b.newFleet(ctx, w); err != nil {
		return nil, err
	}
	if l.pipelines, err = b.newPipelines(ctx, l.fleet, l.fleet.anyTarget(), pipelines); err != nil {
		return nil, err
	}
	if err := l.fleet.onShards(ctx, w.publishSQL(), createSlotSQL(l.template)); err != nil {
		return nil, err
	}
	if err := l.fleet.load(ctx, changes); err != nil {
		return nil, err
	}
	return l, inParallel(l.fleet.shards, func(i int, d *database) (err error) {
		l.ends[i], err = valueOf[string](ctx, d, "SELECT pg_current_wal_flush_lsn()::text")
		return err
	})
}

func (w workload) publishSQL() string {
	return "CREATE PUBLICATION " + peerPublication + " FOR TABLE " + strings.Join(w.tableNames(), ", ")
}

func createSlotSQL(slot string) string {
	return fmt.Sprintf("SELECT pg_create_logical_replication_slot('%s', 'pgoutput')", slot)
}

func (l *backlog) size() string { return count(l.changes) + " " + l.fleet.about }

func (l *backlog) copySlot(ctx context.Context) (string, error) {
	slot := l.newName("copy")
	return slot, l.fleet.onShards(ctx,
		fmt.Sprintf("SELECT pg_copy_logical_replication_slot('%s', '%s')", l.template, slot))
}

// awaitReader returns when the first shard's slot is being read, which is where a contender's start-up ends.
func (f *fleet) awaitReader(ctx context.Context, slotPattern string) error {
	return until(ctx, "the slot is read", func() (bool, error) {
		return valueOf[bool](ctx, f.shards[0],
			"SELECT EXISTS (SELECT FROM pg_replication_slots WHERE active AND slot_name ~ $1)", slotPattern)
	})
}

func (p *pipeline) slotPattern() string { return "_" + p.config.Name + "__" }

func (l *backlog) capture() contender {
	return contender{ours, func(ctx context.Context, round int) (sample, error) {
		p := l.pipelines[round]
		from, err := p.topic.ends(ctx)
		if err != nil {
			return nil, err
		}
		running, err := p.startMeasured(round, "capture")
		if err != nil {
			return nil, err
		}
		// With several shards, any may be read first. The clock then starts with the process, as it does for
		// pg_recvlogical.
		if len(l.fleet.shards) == 1 && !l.countsStart {
			if err := l.fleet.awaitReader(ctx, p.slotPattern()); err != nil {
				return nil, running.explain(err)
			}
		}
		measured, err := l.timeDelivery(ctx, l.fleet, delivery{p.topic, from, l.changes, running.pid()}, from)
		return measured, running.explain(err)
	}}
}

// recvlogical runs pg_recvlogical for each shard. That discards what it reads, so a run is checked by its slot, which
// must be confirmed up to the backlog's end.
func (l *backlog) recvlogical() contender {
	return contender{recvlogical, func(ctx context.Context, _ int) (sample, error) {
		slot, err := l.copySlot(ctx)
		if err != nil {
			return nil, err
		}
		readers := make([]*process, len(l.fleet.shards))
		var m *meter
		for i, shard := range l.fleet.shards {
			readers[i], err = l.spawn(filepath.Join(shard.server.BinDir(), recvlogical), "--start", "--no-loop",
				"--dbname", shard.url,
				"--slot", slot, "--endpos", l.ends[i], "--file", "/dev/null", "--fsync-interval", "0",
				"--option", "proto_version=1", "--option", "publication_names="+peerPublication)
			if err != nil {
				return nil, err
			}
			if i == 0 {
				m = startMeter(postgresAccount(l.fleet.shards...))
			}
		}
		var cpu time.Duration
		for _, reader := range readers {
			if err := reader.wait(ctx); err != nil {
				return nil, err
			}
			cpu += reader.command.ProcessState.UserTime() + reader.command.ProcessState.SystemTime()
		}
		cost := m.read()
		cost.cpu = append(cost.cpu, reading{ownCPU, cpu.Seconds()})
		return cost.throughput(changeRate, l.changes), l.requireRead(ctx, slot)
	}}
}

func (l *backlog) requireRead(ctx context.Context, slot string) error {
	return inParallel(l.fleet.shards, func(i int, d *database) error {
		return until(ctx, "the slot is confirmed to the end", func() (bool, error) {
			return valueOf[bool](ctx, d, "SELECT confirmed_flush_lsn >= $2::pg_lsn FROM pg_replication_slots WHERE "+
				"slot_name = $1", slot, l.ends[i])
		})
	})
}
