package audit

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

const (
	surveyTimeout = 5 * time.Second
	// mostBeatsBehind is how many of a shard's heartbeats, which are a second apart, a target may lag and be compared.
	mostBeatsBehind = 30
)

// survey is whether each view can be compared now. A difference means nothing while the stream is known to be behind or
// broken, or while rows are on two shards by design.
type survey struct {
	*auditor
	// obstacle, if set, holds for all views.
	obstacle string
	shards   map[string]shardState
	targets  map[string]targetState
}

type shardState struct {
	source.State
	backfilling map[string]bool
	err         error
}

type targetState struct {
	views       []sink.View
	checkpoints checkpoint.Set
	err         error
}

// outage is a target's last failure, and when to ask it again.
type outage struct {
	err   error
	until time.Time
}

func (a *auditor) survey(ctx context.Context) *survey {
	s := &survey{auditor: a, shards: map[string]shardState{}, targets: map[string]targetState{}}
	started := time.Now()
	for i, state := range parallel.Map(a.Targets, func(t managed.Target) targetState { return a.askTarget(ctx, t) }) {
		s.targets[a.Targets[i].Name()] = state
		if state.err != nil && started.After(a.resting[a.Targets[i].Name()].until) {
			a.leaveAlone(a.Targets[i].Name(), state.err, time.Since(started))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	shards := a.ShardList()
	for i, state := range parallel.Map(shards, func(shard *source.Shard) shardState { return askShard(ctx, shard) }) {
		s.shards[shards[i].Name] = state
	}
	switch applied, err := a.Control.Setting(ctx, control.AppliedConfig); {
	case err != nil:
		s.obstacle = "the control database does not answer"
	case applied != "" && applied != a.Config.Fingerprint():
		s.obstacle = "the auditing process has another configuration than the one that was last set up"
	case a.placement.Placement().Move != nil:
		s.obstacle = "a move is open"
	}
	return s
}

// leaveAlone keeps a target that takes long to fail from using up the others' time.
func (a *auditor) leaveAlone(target string, err error, took time.Duration) {
	a.resting[target] = outage{err, time.Now().Add(max(a.idle(), 4*took))}
}

func (a *auditor) askTarget(ctx context.Context, target managed.Target) (state targetState) {
	if last := a.resting[target.Name()]; time.Now().Before(last.until) {
		return targetState{err: last.err}
	}
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	state.views, state.checkpoints, state.err = pipeline.ReadTarget(ctx, target)
	return state
}

func askShard(ctx context.Context, shard *source.Shard) shardState {
	state, err := shard.State(ctx)
	if err != nil {
		return shardState{err: err}
	}
	open, err := shard.OpenBackfills(ctx)
	backfilling := map[string]bool{}
	for _, backfill := range open {
		backfilling[backfill.Table] = true
	}
	return shardState{state, backfilling, err}
}

// obstacleOf says why a view cannot be compared now, or is empty.
func (s *survey) obstacleOf(v *view) string {
	target, table := s.targets[v.Target], v.Report.Table
	if target.err != nil {
		return "the target does not answer, or does not catch up"
	}
	for _, name := range source.ShardsOf(s.Config, table) {
		shard, applied := s.shards[name], target.checkpoints.Freshness(name)
		complete, paused := target.checkpoints.Complete(v.ViewID, name)
		switch {
		case shard.err != nil:
			return fmt.Sprintf("shard %s does not answer", name)
		case shard.Paused || shard.Error != "":
			return fmt.Sprintf("shard %s is not being captured", name)
		case paused != "" || v.definition.Frozen:
			return "the view is paused"
		case !complete:
			return "the view is incomplete"
		case applied.Era != shard.Era || shard.Beat-applied.Beat > mostBeatsBehind:
			return fmt.Sprintf("the target is behind shard %s", name)
		case shard.backfilling[table]:
			return cmp.Or(s.obstacle, "the table is being backfilled")
		}
	}
	return s.obstacle
}
