package admin

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/replica"
)

var (
	conflictsFound = telemetry.NewReading("conflicts", "Findings of rows that shards disagree about.", "shard", "kind")
	tablesScanning = telemetry.NewReading("conflict_scans_open", "Tables not yet compared with other shards.", "shard")
)

// replicaPoll is how often a comparison asks whether a replica has caught up.
const replicaPoll = 100 * time.Millisecond

func (p *Pipeline) fleet(placement *control.Watcher) *conflict.Fleet {
	return &conflict.Fleet{Config: p.Config, Shards: p.Shards, Placement: placement, AwaitReplica: p.awaitReplica}
}

// awaitReplica is false after any error, which means that the replica is not set up or not running.
func (p *Pipeline) awaitReplica(ctx context.Context, table string, captured, other *source.Shard) bool {
	replica, err := replica.Open(p.Config, other, replica.References(p.Config, other.Name))
	if err != nil {
		return false
	}
	defer replica.Close()
	views, err := replica.Views(ctx)
	if err != nil {
		return false
	}
	state, err := captured.State(ctx)
	for err == nil {
		var standing checkpoint.Set
		standing, err = managed.ReadCheckpoints(ctx, replica)
		if (mark{state.Era, state.Beat + 1}).reachedBy(replica, standing, captured.Name) == nil {
			return slices.ContainsFunc(views, func(view sink.View) bool {
				whole, _ := standing.Complete(view.ID(), captured.Name)
				return whole && view.Table == table
			})
		}
		err = cmp.Or(err, retry.Sleep(ctx, replicaPoll))
	}
	return false
}

// Check is Plan with the conflicts between the shards' rows. They are problems, but do not keep setup from running.
func (p *Pipeline) Check(ctx context.Context) *Plan {
	plan := p.Plan(ctx)
	servers := map[string]*ServerPlan{}
	for _, server := range plan.Servers {
		servers[server.Name] = server
	}
	shards := slices.DeleteFunc(p.shardList(), func(shard *source.Shard) bool {
		return len(servers["shard "+shard.Name].blockers) > 0
	})
	if len(shards) == 0 || len(p.Shards) == 1 {
		return plan
	}
	ctx, cancel := context.WithTimeout(ctx, 3*askTimeout)
	defer cancel()
	findings, err := p.fleet(p.Placement(ctx)).Check(ctx, shards)
	for _, finding := range findings {
		servers["shard "+finding.Shard].trouble("%s", finding)
	}
	if err != nil {
		servers["shard "+shards[0].Name].warn("not all rows could be compared between shards: %v; try again", err)
	}
	return plan
}

// addConflicts lists each finding once, among the problems of the shard that it names first.
func (s *Status) addConflicts() {
	var findings []conflict.Finding
	for i := range s.Shards {
		shard := &s.Shards[i]
		findings = append(findings, shard.comparison.Findings...)
		shard.Scanning = append([]string{}, shard.comparison.Scanning...)
		if len(shard.Scanning) > 0 {
			s.Notes = append(s.Notes, scanningNote(shard.Name, shard.Scanning))
		}
		if cause := shard.comparison.Failing; cause != "" {
			shard.Problems = append(shard.Problems, "its rows cannot be compared with another shard's: "+cause)
		}
	}
	findings = conflict.Merge(findings)
	for i := range s.Shards {
		shard := &s.Shards[i]
		shard.Conflicts = []conflict.Finding{}
		for _, finding := range findings {
			if finding.Shard == shard.Name {
				shard.Conflicts = append(shard.Conflicts, finding)
				shard.Problems = append(shard.Problems, finding.String())
			}
		}
	}
}

func scanningNote(shard string, tables []string) string {
	const most = 5
	names := strings.Join(tables[:min(most, len(tables))], ", ")
	if len(tables) > most {
		names += " and more"
	}
	return "not all rows of " + shard + " have been compared with the other shards yet: " + names
}

func (s *ShardStatus) reportConflicts(report telemetry.Report) {
	counts := map[conflict.Kind]float64{}
	for _, finding := range s.Conflicts {
		counts[finding.Kind]++
	}
	for _, kind := range []conflict.Kind{conflict.Collision, conflict.Misplaced, conflict.DifferingCopy} {
		report(conflictsFound, counts[kind], s.Name, string(kind))
	}
	report(tablesScanning, float64(len(s.Scanning)), s.Name)
}

func (w *waiter) newRequests() map[string]*conflict.Request {
	if len(w.Shards) == 1 {
		return nil
	}
	requests := map[string]*conflict.Request{}
	for name, shard := range w.Shards {
		requests[name] = &conflict.Request{Shard: shard, Covers: w.covers}
	}
	return requests
}

// awaitComparison returns once the shard's request is answered, or the shard is paused.
func (w *waiter) awaitComparison(ctx context.Context, shard *source.Shard) error {
	request := w.requests[shard.Name]
	return w.poll(ctx, func(ctx context.Context) error {
		state, err := shard.State(ctx)
		if err != nil || state.Paused {
			return err
		}
		failure, err := request.Poll(ctx)
		switch {
		case pg.Missing(err):
			return hopeless{err}
		case err != nil || request.Answered():
			return err
		case failure.Cause != "":
			return w.stuck(failure.Table, "the rows of "+shard.Name+" cannot be compared: "+failure.Cause)
		}
		return awaitingCapture(shard, state, "the changes of "+shard.Name+" are yet to be read and compared")
	})
}

// compareBackfilled brings the findings up to date with the rows that backfills have published during the wait.
func (w *waiter) compareBackfilled(ctx context.Context, shard *source.Shard) error {
	request := w.requests[shard.Name]
	if request == nil {
		return nil
	}
	if err := w.poll(ctx, request.RenewIfBackfilled); err != nil || request.Answered() {
		return err
	}
	if err := w.awaitComparison(ctx, shard); !pg.Missing(err) {
		return err
	}
	return nil
}
