package status

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/telemetry"
)

func requireStall(t *testing.T, cause string, stall error) {
	t.Helper()
	if cause == "" {
		require.NoError(t, stall)
	} else {
		require.ErrorContains(t, stall, cause)
	}
}

func TestShardIsStalledOnlyOnceItHasHadItsTime(t *testing.T) {
	reader, decoding := source.Diagnosis{HasReader: true}, source.Diagnosis{HasReader: true, Decoding: true}
	brief, long := source.Progress{Idle: source.StallLimit + 1}, source.Progress{Idle: time.Hour}
	for name, c := range map[string]struct {
		shard     Shard
		justSetUp bool
		cause     string
	}{
		"restarting":         {shard: Shard{Era: 1, progress: source.Progress{Idle: source.StallLimit}}},
		"after a long setup": {shard: Shard{progress: long}, justSetUp: true},
		"paused":             {shard: Shard{State: "paused", progress: long}},
		"slow to start":      {shard: Shard{progress: brief, diagnosis: reader}},
		"decoding":           {shard: Shard{progress: long, diagnosis: decoding}},
		"never started":      {shard: Shard{progress: brief}, cause: "no process runs the capture role"},
		"stopped":            {shard: Shard{Era: 1, progress: brief}, justSetUp: true, cause: "no process runs"},
		"hanging":            {shard: Shard{progress: long, diagnosis: reader}, cause: "no progress for 1h0m0s"},
		"failing":            {shard: Shard{Failing: true, progress: brief, diagnosis: reader}, cause: "its error"},
		"crashing":           {shard: Shard{progress: source.Progress{Streams: 3}}, cause: "started 3 times"},
	} {
		t.Run(name, func(t *testing.T) { requireStall(t, c.cause, c.shard.stall(c.justSetUp)) })
	}
}

func TestTargetIsStalledOnlyIfItHasWorkAndDoesNone(t *testing.T) {
	type reports = []telemetry.ActivityReport
	failing := telemetry.ActivityReport{Error: "disk full", Failing: time.Minute}
	for name, c := range map[string]struct {
		lag       float64
		backlog   int64
		reports   reports
		justSetUp bool
		cause     string
	}{
		"current, its report lost":  {lag: 1, backlog: 5},
		"just set up":               {lag: 99, justSetUp: true},
		"working through a backlog": {lag: 9999, backlog: 1e9, reports: reports{{Applying: 20 * time.Second}}},
		"with nothing to read":      {lag: 9999, reports: reports{{Idle: time.Hour}, failing}},
		"beside a spare process":    {lag: 99, backlog: 5, reports: reports{{Idle: time.Hour}, {}}},
		"failing briefly":           {lag: 99, backlog: 5, reports: reports{{Error: "reset", Failing: time.Second}}},
		"sweeping": {
			lag: 9999, backlog: 5, reports: reports{{Applying: time.Hour, Idle: time.Hour, Sweeping: true}},
		},
		"not run":                {lag: 99, cause: "no process runs the gsi role"},
		"failing in one process": {lag: 99, backlog: 5, reports: reports{{}, failing}, cause: "disk full"},
		"hanging in a batch":     {lag: 99, backlog: 5, reports: reports{{Applying: time.Hour}}, cause: "one batch"},
		"given no partition":     {lag: 99, backlog: 5, reports: reports{{Idle: time.Hour}}, cause: "applied nothing"},
	} {
		t.Run(name, func(t *testing.T) {
			target := Target{Name: "gsi.g1", Backlog: c.backlog, Shards: []Source{{LagSeconds: &c.lag}}}
			recent := &control.Recent{SetUp: c.justSetUp, Processes: []control.Process{{Roles: []string{"reshard"}}}}
			for _, report := range c.reports {
				recent.Processes = append(recent.Processes,
					control.Process{Targets: map[string]telemetry.ActivityReport{target.Name: report}})
			}
			requireStall(t, c.cause, target.stall(recent))
		})
	}
}
