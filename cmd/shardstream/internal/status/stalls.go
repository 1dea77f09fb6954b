package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/replica"
)

// One rule covers capture and the targets: a part that has work and makes no progress is stalled. It gets
// source.StallLimit if a cause is known, which is enough for a restart or a takeover. It gets unexplainedLimit if none
// is, since it may only be slow. Lag alone is never a stall.
const (
	unexplainedLimit = time.Minute
	// loopStreams is how many sessions in a row may stream without getting further, before that is a loop.
	loopStreams  = 3
	readTheLog   = "see the log of the process that runs it"
	mendTheError = "remove the cause of its error"
)

// Processes is the running processes, as far as they matter to neither a shard nor a target.
type Processes struct {
	Problems []string `json:"problems"`
}

// addStalls judges all parts. recent is nil if the control database could not say which processes run.
func (s *Status) addStalls(cfg *config.Config, recent *control.Recent) {
	for i := range s.Shards {
		shard := &s.Shards[i]
		if failure := shard.stall(recent != nil && recent.SetUp); failure != nil {
			shard.Stalled, shard.Problems = true, append(shard.Problems, failure.Error())
		}
		if shard.State == "streaming" && (shard.Stalled || shard.Failing) {
			shard.State = "stalled"
		}
	}
	s.Processes.Problems = []string{}
	if recent == nil {
		return
	}
	for i := range s.Targets {
		target := &s.Targets[i]
		if failure := target.stall(recent); failure != nil {
			target.Stalled, target.Problems = true, append(target.Problems, failure.Error())
		}
	}
	if s.lacksReshardRole(cfg, recent) {
		s.Processes.Problems = append(s.Processes.Problems, notRun("reshard").Error())
	}
	s.Processes.Problems = append(s.Processes.Problems, failingReplicas(recent)...)
}

// failingReplicas describes the replicas of reference tables that cannot go on. They are not among the targets.
func failingReplicas(recent *control.Recent) (problems []string) {
	for _, process := range recent.Processes {
		for _, name := range lists.Keys(process.Targets) {
			report := process.Targets[name]
			shard, isReplica := strings.CutPrefix(name, replica.ReferenceKind+".")
			if isReplica && report.Failing > source.StallLimit {
				problems = append(problems, fmt.Sprintf("the reference tables on %s have not followed for %s: %s",
					shard, seconds(report.Failing), report.Error))
			}
		}
	}
	return problems
}

func notRun(role string) error {
	return precondition.RolesRun.Failed("no process runs the "+role+" role",
		"start `shardstream run`, or add %s to the --roles of one", role)
}

func noProgress(cause, fix string) error { return precondition.RolesProgress.Failed(cause, "%s", fix) }

func seconds(d time.Duration) time.Duration { return d.Round(time.Second) }

// needsDiagnosis tells whether the shard's server is worth asking for a diagnosis.
func (s *Shard) needsDiagnosis(slot source.Slot) bool {
	return s.State != "paused" && (s.Failing || slot.IsBeingCreated() || s.progress.Idle > source.StallLimit)
}

// stall returns why the shard's capture is stalled, or nil. A shard that has never been captured gets its time from the
// end of setup.
func (s *Shard) stall(justSetUp bool) error {
	d, idle := s.diagnosis, s.progress.Idle
	switch {
	case s.State == "paused" || s.State == unreachable:
		return nil
	case len(d.Slot) > 0:
		return d.Slot.Err()
	case s.progress.Streams >= loopStreams:
		fix := readTheLog + ", which may be crashing or running out of memory"
		if s.Failing {
			fix = mendTheError
		}
		return noProgress(fmt.Sprintf("capture has started %d times without getting further", s.progress.Streams), fix)
	case idle <= source.StallLimit || s.Era == 0 && justSetUp:
		return nil
	}
	var cause error
	switch {
	case len(d.Waits) > 0:
		cause = d.Waits.Err()
	case s.Failing && !d.HasReader:
		cause = noProgress("it failed", mendTheError+", and check that a process runs the capture role")
	case s.Failing:
		cause = noProgress("it keeps failing", mendTheError)
	case !d.HasReader:
		cause = notRun("capture")
	case idle > unexplainedLimit && !d.Decoding:
		cause = noProgress("its process is connected", readTheLog+", and restart that")
	default:
		return nil
	}
	return fmt.Errorf("capture has made no progress for %s; %w", seconds(idle), cause)
}

// isLagging tells whether the target has applied no heartbeat of some shard within source.StallLimit. One that is not
// lagging is making progress, whatever the processes have last reported.
func (t *Target) isLagging() bool {
	return slices.ContainsFunc(t.Shards, func(from Source) bool {
		return from.LagSeconds == nil || *from.LagSeconds > source.StallLimit.Seconds()
	})
}

// stall returns why the target is stalled, or nil. Processes share its partitions, so one of them can stall it.
func (t *Target) stall(recent *control.Recent) error {
	if err := t.refusal(recent); err != nil || !t.isLagging() {
		return err
	}
	idle, runs := time.Duration(0), false
	for _, process := range recent.Processes {
		report, consumes := process.Targets[t.Name]
		if !consumes {
			continue
		}
		if report.Sweeping {
			report.Idle = 0
		}
		if !runs || report.Idle < idle {
			idle = report.Idle
		}
		runs = true
		consumer := "its consumer on " + process.Host
		switch {
		case t.Backlog == 0:
		case t.blocker != nil && max(report.Applying, report.Failing, report.Idle) > source.StallLimit:
			return fmt.Errorf("%s is stalled; %w", consumer, source.LockedBy(t.blocker))
		case report.Failing > source.StallLimit:
			return noProgress(fmt.Sprintf("%s has been failing for %s, with %s",
				consumer, seconds(report.Failing), report.Error), "remove the cause, and it goes on by itself")
		case report.Applying > unexplainedLimit && !report.Sweeping:
			return noProgress(fmt.Sprintf("%s has waited %s for it to take one batch",
				consumer, seconds(report.Applying)), "look at the load and the log of its server")
		}
	}
	switch role, _, _ := strings.Cut(t.Name, "."); {
	case !runs && !recent.SetUp:
		return notRun(role)
	case idle > unexplainedLimit && t.Backlog > 0:
		return noProgress(fmt.Sprintf("it has a backlog, and has applied nothing for %s", seconds(idle)), readTheLog)
	}
	return nil
}

// refusal finds a load that cannot begin. The target then keeps up with the stream, and yet stays incomplete.
func (t *Target) refusal(recent *control.Recent) error {
	for _, process := range recent.Processes {
		for _, from := range t.Shards {
			if r := process.Targets[t.Name].Refusals[from.Name]; r.For > source.StallLimit && len(from.Loading) > 0 {
				return noProgress(fmt.Sprintf("its consumer on %s cannot ask shard %s for a backfill, with %s",
					process.Host, from.Name, r.Error), "check that process's URL for the shard, and its way there")
			}
		}
	}
	return nil
}

// lacksReshardRole tells whether a move or a replicated reference table has no process to do its work.
func (s *Status) lacksReshardRole(cfg *config.Config, recent *control.Recent) bool {
	needed := s.Move != nil
	for _, table := range cfg.Tables {
		needed = needed || table.Replicate && len(cfg.Shards) > 1
	}
	runs := func(process control.Process) bool { return slices.Contains(process.Roles, "reshard") }
	return needed && !recent.SetUp && !slices.ContainsFunc(recent.Processes, runs) &&
		(s.Move == nil || !s.Move.Coordinated)
}
