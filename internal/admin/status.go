package admin

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
)

const statusTimeout = 3 * time.Second

// Status is the pipeline as its servers show it. It needs no running process.
type Status struct {
	Name    string         `json:"name"`
	At      time.Time      `json:"at"`
	Shards  []ShardStatus  `json:"shards"`
	Targets []TargetStatus `json:"targets"`
}

// ShardStatus is one shard's capture.
type ShardStatus struct {
	Name string `json:"name"`
	// State is streaming, idle (no process reads it), paused or unreachable.
	State string `json:"state"`
	Era   uint64 `json:"era"`
	// RetainedWAL is what the slot keeps on the shard's disk, and Lag the part that Kafka is not yet known to have.
	RetainedWAL int64            `json:"retained_wal_bytes"`
	Lag         int64            `json:"lag_bytes"`
	Backfills   []BackfillStatus `json:"backfills"`
	Problems    []string         `json:"problems"`
}

// BackfillStatus is an unfinished backfill.
type BackfillStatus struct {
	ID      int64   `json:"id"`
	Table   string  `json:"table"`
	Rows    int64   `json:"rows"`
	Percent float64 `json:"percent"`
}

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
}

// SourceStatus is a target's standing with one shard.
type SourceStatus struct {
	Name string `json:"name"`
	// LagSeconds is the age of the last heartbeat applied, so up to a second when all is well. It is null before the first.
	LagSeconds *float64 `json:"lag_seconds"`
	// Loading names the views that may lack rows of this shard.
	Loading []string `json:"loading"`
}

// Troubled tells whether anything needs an operator.
func (s *Status) Troubled() bool {
	return slices.ContainsFunc(s.Shards, func(s ShardStatus) bool { return len(s.Problems) > 0 }) ||
		slices.ContainsFunc(s.Targets, func(t TargetStatus) bool { return len(t.Problems) > 0 })
}

// Status asks all servers at once. One that does not answer is reported as such.
func (p *Pipeline) Status(ctx context.Context) *Status {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	shards := make(chan []ShardStatus)
	go func() {
		shards <- each(p.shardList(), func(shard *source.Shard) ShardStatus {
			status := ShardStatus{Name: shard.Name, State: "unreachable", Backfills: []BackfillStatus{}, Problems: []string{}}
			if err := status.read(ctx, shard); err != nil {
				status.Problems = append(status.Problems, err.Error())
			}
			return status
		})
	}()
	targets := each(p.Targets, func(target sink.Managed) TargetStatus {
		status := TargetStatus{Name: target.Name(), State: "unreachable", Shards: []SourceStatus{}, Problems: []string{}}
		if err := p.readTargetStatus(ctx, target, &status); err != nil {
			status.Problems = append(status.Problems, err.Error())
		}
		return status
	})
	return &Status{Name: p.Config.Name, At: time.Now().UTC(), Shards: <-shards, Targets: targets}
}

func (s *ShardStatus) read(ctx context.Context, shard *source.Shard) error {
	state, err := shard.State(ctx)
	if err != nil {
		return err
	}
	slot, err := shard.ReadSlot(ctx)
	if err != nil {
		return err
	}
	s.Era, s.RetainedWAL, s.Lag = state.Era, slot.Retained, slot.Behind
	switch {
	case state.Paused:
		s.State = "paused"
	case slot.Reader != 0:
		s.State = "streaming"
	default:
		s.State = "idle"
	}
	if state.Error != "" {
		s.Problems = append(s.Problems, "capture stopped: "+state.Error)
	}
	if !state.Paused && (!slot.Exists || slot.Lost) {
		s.Problems = append(s.Problems, "its replication slot is lost: `shardstream run` makes another and backfills what was missed")
	}
	backfills, err := shard.OpenBackfills(ctx)
	for _, b := range backfills {
		s.Backfills = append(s.Backfills, BackfillStatus{b.ID, b.Table, b.Progress.Rows, 100 * b.Progress.Fraction()})
		if b.Error != "" {
			s.Problems = append(s.Problems, "the backfill of "+b.Table+" is failing: "+b.Error)
		}
	}
	return err
}

func readTarget(ctx context.Context, target sink.Target) ([]sink.View, sink.Standing, error) {
	views, err := target.Views(ctx)
	if err != nil {
		return nil, nil, err
	}
	standing, err := sink.ReadStanding(ctx, target)
	return views, standing, err
}

func (p *Pipeline) readTargetStatus(ctx context.Context, target sink.Managed, status *TargetStatus) error {
	views, standing, err := readTarget(ctx, target)
	if err != nil {
		return err
	}
	var behind, loading bool
	for _, name := range p.Config.ShardNames() {
		from, age := SourceStatus{Name: name, Loading: []string{}}, time.Duration(math.MaxInt64)
		if at := standing.Freshness(name).Time; !at.IsZero() {
			age = max(0, time.Since(at))
			from.LagSeconds = new(age.Round(time.Millisecond).Seconds())
		}
		for _, view := range views {
			whole, paused := standing.Whole(view, name)
			if !whole && slices.Contains(source.Of(p.Config, view.Table), name) && !slices.Contains(from.Loading, view.Name) {
				from.Loading = append(from.Loading, view.Name)
			}
			if paused != "" && !slices.Contains(status.Problems, paused) {
				status.Problems = append(status.Problems, paused)
			}
		}
		status.Shards = append(status.Shards, from)
		behind, loading = behind || age > p.Config.API.MaxStaleness, loading || len(from.Loading) > 0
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
	if status.Backlog, err = p.backlog(ctx, target, standing); errors.Is(err, sink.ErrLogLost) {
		status.State = "stopped"
	}
	return err
}

// backlog counts the records that a target has yet to apply, and fails if it never can.
func (p *Pipeline) backlog(ctx context.Context, target sink.Target, standing sink.Standing) (records int64, err error) {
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
