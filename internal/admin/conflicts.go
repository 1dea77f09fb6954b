package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/telemetry"
)

var (
	conflictsFound = telemetry.NewReading("conflicts", "Findings of rows that the shards disagree about.", "shard", "kind")
	tablesScanning = telemetry.NewReading("conflict_scans_open", "Tables yet to be compared with the other shards.", "shard")
)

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
	findings, err := conflict.Check(ctx, p.Config, shards, p.Placement(ctx).Placement())
	for _, finding := range findings {
		servers["shard "+finding.Shard].trouble("%s", finding)
	}
	if err != nil {
		servers["shard "+shards[0].Name].warn("not all rows could be compared between the shards: %v; run this again", err)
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
				shard.Conflicts, shard.Problems = append(shard.Conflicts, finding), append(shard.Problems, finding.String())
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
			return w.stuck(failure.Table, fmt.Sprintf("the rows of %s cannot be compared: %s", shard.Name, failure.Cause))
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
