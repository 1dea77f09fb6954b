package admin

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/shardstream/shardstream/gsi"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

const statusDuplicates = 3

// TargetStatus is one target's standing.
type TargetStatus struct {
	Name string `json:"name"`
	// State is current, behind, loading, paused, stopped or unreachable.
	State string `json:"state"`
	// Backlog counts the records in Kafka that it has not applied.
	Backlog     int64          `json:"backlog_records"`
	DeadLetters int            `json:"dead_letters"`
	Shards      []SourceStatus `json:"shards"`
	Problems    []string       `json:"problems"`
	LeftOut     []LeftOut      `json:"left_out"`
	// Duplicates are no problem, since a shard that lags can make one appear for a while.
	Duplicates []gsi.Duplicates `json:"duplicates,omitempty"`

	// counted tells which of the counts are known. A metric must not show 0 for what is not.
	counted struct{ backlog, deadLetters, duplicates bool }
}

// SourceStatus is a target's standing with one shard.
type SourceStatus struct {
	Name string `json:"name"`
	// LagSeconds is the age of the last heartbeat applied, so up to a second when all is well. It is null before the first.
	LagSeconds *float64 `json:"lag_seconds"`
	// Loading names the views that may lack rows of this shard, and Paused those of them that no backfill can mend.
	Loading []string `json:"loading"`
	Paused  []string `json:"paused"`
}

// targetStatus does not wait for a driver that connects on past its context's end, as ClickHouse's does.
func (p *Pipeline) targetStatus(ctx context.Context, target managed.Target, tables func() capturedTables) TargetStatus {
	const grace = 250 * time.Millisecond
	unheard := TargetStatus{Name: target.Name(), State: unreachable, Shards: []SourceStatus{}, Problems: []string{}, LeftOut: []LeftOut{}}
	read := make(chan TargetStatus, 1)
	go func(status TargetStatus) {
		views, standing, err := readTarget(ctx, target)
		if err == nil {
			err = p.readTargetStatus(ctx, target, views, standing, &status)
			p.readViewChanges(ctx, target, views, tables(), &status)
		}
		status.Problems = append(status.Problems, problemsOf(err)...)
		read <- status
	}(unheard)
	select {
	case status := <-read:
		return status
	case <-time.After(statusTimeout + grace):
		unheard.Problems = problemsOf(context.DeadlineExceeded)
		return unheard
	}
}

func readTarget(ctx context.Context, target sink.Target) ([]sink.View, checkpoint.Set, error) {
	views, err := target.Views(ctx)
	if err != nil {
		return nil, nil, err
	}
	standing, err := managed.ReadCheckpoints(ctx, target)
	return views, standing, err
}

func (p *Pipeline) readTargetStatus(
	ctx context.Context, target managed.Target, views []sink.View, standing checkpoint.Set, status *TargetStatus,
) (err error) {
	var behind, loading bool
	for _, name := range p.Config.ShardNames() {
		from, pauses := p.sourceStatus(name, views, standing)
		status.Shards, status.Problems = append(status.Shards, from), appendNew(status.Problems, pauses...)
		behind = behind || from.LagSeconds == nil || *from.LagSeconds > p.Config.API.MaxStaleness.Seconds()
		loading = loading || len(from.Loading) > 0
	}
	switch {
	case len(status.Problems) > 0:
		status.State = "paused"
	case loading:
		status.State = "loading"
	case behind:
		status.State = "behind"
	default:
		status.State = "current"
	}
	if _, status.DeadLetters, err = target.DeadLetters(ctx, 1); err != nil {
		return err
	}
	status.counted.deadLetters = true
	if store, ok := target.(*gsi.Store); ok {
		if status.Duplicates, err = store.Duplicates(ctx, statusDuplicates); err != nil {
			return err
		}
		status.counted.duplicates = true
	}
	if !behind {
		// It has only just read on from these records, so none need be fetched to compare it.
		for _, ledger := range standing {
			ledger.Last = 0
		}
	}
	if status.Backlog, err = p.backlog(ctx, target, standing); errors.Is(err, sink.ErrLogLost) {
		status.State = "stopped"
	}
	status.counted.backlog = err == nil
	return err
}

// sourceStatus also gives the reasons for the views that are paused.
func (p *Pipeline) sourceStatus(shard string, views []sink.View, standing checkpoint.Set) (from SourceStatus, pauses []string) {
	from = SourceStatus{Name: shard, Loading: []string{}, Paused: []string{}}
	if at := standing.Freshness(shard).Time; !at.IsZero() {
		from.LagSeconds = new(max(0, time.Since(at)).Round(time.Millisecond).Seconds())
	}
	for _, view := range views {
		whole, paused := standing.Complete(view.ID(), shard)
		if !whole && slices.Contains(source.Of(p.Config, view.Table), shard) {
			from.Loading = appendNew(from.Loading, view.Name)
		}
		if paused != "" {
			from.Paused, pauses = appendNew(from.Paused, view.Name), append(pauses, paused)
		}
	}
	return from, pauses
}

func appendNew(list []string, items ...string) []string {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// backlog counts the records that a target has yet to apply, and fails if it never can.
func (p *Pipeline) backlog(ctx context.Context, target sink.Target, standing checkpoint.Set) (records int64, err error) {
	spans, err := p.Kafka.Spans(ctx, p.Kafka.Changes)
	if err != nil {
		return 0, err
	}
	for partition, span := range spans {
		ledger := standing[partition]
		if ledger == nil || len(ledger.Sources) == 0 {
			records += span.Next - span.First
			continue
		}
		if err := ledger.CheckLog(ctx, p.Kafka, target.Name(), partition, span); err != nil {
			return 0, err
		}
		records += span.Next - ledger.Next
	}
	return records, nil
}
