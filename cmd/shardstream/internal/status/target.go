package status

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

const (
	// duplicatesShown is how many duplicate keys of a unique index are given as examples.
	duplicatesShown = 3
	// driverGrace is how long after the timeout a target's driver may take to return its own error.
	driverGrace = 250 * time.Millisecond
)

// Target is the state of one target.
type Target struct {
	Name string `json:"name"`
	// State is current, behind, loading, paused, stopped or unreachable.
	State string `json:"state"`
	// Stalled is set if it makes no progress. The cause is among the Problems.
	Stalled bool `json:"stalled"`
	// Backlog counts the records in Kafka that it has not applied.
	Backlog     int64     `json:"backlog_records"`
	DeadLetters int       `json:"dead_letters"`
	Shards      []Source  `json:"shards"`
	Problems    []string  `json:"problems"`
	LeftOut     []LeftOut `json:"left_out"`
	// Duplicates are not counted as problems, since a shard that lags can make one appear for a while.
	Duplicates []store.Duplicates `json:"duplicates,omitempty"`

	// blocker is a transaction that a lagging index store is waiting for, or nil.
	blocker *pg.Blocker
	// counted tells which counts could be read. The metrics leave out the others, rather than show them as 0.
	counted struct{ backlog, deadLetters, duplicates bool }
}

// Source is how far a target has got with one shard.
type Source struct {
	Name string `json:"name"`
	// LagSeconds is the age of the last heartbeat that the target has applied, so up to a second when all is well. It
	// is null before the first.
	LagSeconds *float64 `json:"lag_seconds"`
	// Loading names the views that may lack rows of this shard, and Paused those of them that no backfill can mend.
	Loading []string `json:"loading"`
	Paused  []string `json:"paused"`
}

// targetStatus reads the target in a goroutine that it can abandon, because ClickHouse's driver goes on connecting
// after its context has ended.
func (p reader) targetStatus(ctx context.Context, target managed.Target, tables func() pipeline.CapturedTables) Target {
	unanswered := Target{
		Name: target.Name(), State: unreachable, Shards: []Source{}, Problems: []string{}, LeftOut: []LeftOut{},
	}
	read := make(chan Target, 1)
	go func(status Target) {
		locks := explainSlowRead(ctx, func(ctx context.Context) (*pg.Blocker, error) { return blockerOf(ctx, target) })
		views, checkpoints, err := pipeline.ReadTarget(ctx, target)
		if err == nil {
			err = p.readTargetStatus(ctx, target, views, checkpoints, &status)
			p.readViewChanges(ctx, target, views, tables(), &status)
		}
		status.Problems = append(append(status.Problems, problemsOf(err)...), locks()...)
		read <- status
	}(unanswered)
	select {
	case status := <-read:
		return status
	case <-time.After(timeout + driverGrace):
		unanswered.Problems = problemsOf(context.DeadlineExceeded)
		return unanswered
	}
}

func (p reader) readTargetStatus(
	ctx context.Context, target managed.Target, views []sink.View, checkpoints checkpoint.Set, status *Target,
) (err error) {
	var behind, loading bool
	for _, name := range p.Config.ShardNames() {
		from, pauses := p.sourceStatus(name, views, checkpoints)
		status.Shards = append(status.Shards, from)
		status.Problems = lists.AppendNew(status.Problems, pauses...)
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
	if status.isLagging() {
		if status.blocker, err = blockerOf(ctx, target); err != nil {
			return err
		}
	}
	drift, _, err := managed.Inspect(ctx, target)
	status.Problems = append(status.Problems, lists.Map(drift, precondition.Failure.Error)...)
	if err != nil {
		return err
	}
	if _, status.DeadLetters, err = target.DeadLetters(ctx, 1); err != nil {
		return err
	}
	status.counted.deadLetters = true
	if indexes, ok := target.(*store.Store); ok {
		if status.Duplicates, err = indexes.Duplicates(ctx, duplicatesShown); err != nil {
			return err
		}
		status.counted.duplicates = true
	}
	if !behind {
		// Backlog would fetch each checkpoint's last record, to see that the topic is still the same. A target that is
		// current has just read on from that record, so the fetch is skipped.
		for _, stored := range checkpoints {
			stored.Last = 0
		}
	}
	status.Backlog, err = p.Backlog(ctx, target, checkpoints)
	if errors.Is(err, sink.ErrLogLost) {
		status.State = "stopped"
	}
	status.counted.backlog = err == nil
	return err
}

// sourceStatus also gives the reasons for the views that are paused.
func (p reader) sourceStatus(
	shard string, views []sink.View, checkpoints checkpoint.Set,
) (from Source, pauses []string) {
	from = Source{Name: shard, Loading: []string{}, Paused: []string{}}
	if at := checkpoints.Freshness(shard).Time; !at.IsZero() {
		from.LagSeconds = new(max(0, time.Since(at)).Round(time.Millisecond).Seconds())
	}
	for _, view := range views {
		complete, paused := checkpoints.Complete(view.ID(), shard)
		if !complete && slices.Contains(source.ShardsOf(p.Config, view.Table), shard) {
			from.Loading = lists.AppendNew(from.Loading, view.Name)
		}
		if paused != "" {
			from.Paused = lists.AppendNew(from.Paused, view.Name)
			pauses = append(pauses, paused)
		}
	}
	return from, pauses
}
