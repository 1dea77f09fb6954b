package daemon

import (
	"context"
	"crypto/rand"
	"os"
	"time"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/telemetry"
)

const (
	// reportInterval lets a process miss two reports before status takes it for gone.
	reportInterval = source.StallLimit / 4
	// troubleInterval replaces it during any trouble, so that status soon learns of its end.
	troubleInterval = time.Second
)

// processID stays the same through reloads, so that a report replaces the one made under the last configuration.
var processID = rand.Text()

// report keeps the control database told of this process's roles, and of how its consumers fare. From that, status
// tells a role that nobody runs from one that is failing or busy. A process with only the api role reports nothing.
func (r *Process) report(ctx context.Context, p *pipeline.Pipeline, consumers map[string]*telemetry.Activity) {
	if len(consumers) == 0 && !r.has("reshard") {
		return
	}
	host, _ := os.Hostname() // it only helps an operator to find the log
	for {
		process := control.Process{Host: host, Roles: r.Roles, Targets: map[string]telemetry.ActivityReport{}}
		interval := reportInterval
		for name, activity := range consumers {
			report := activity.Report()
			process.Targets[name] = report
			if max(report.Failing, report.Applying, report.Idle) > source.StallLimit {
				interval = troubleInterval
			}
		}
		limited, cancel := context.WithTimeout(ctx, reportInterval)
		if err := p.Control.ReportProcess(limited, processID, process); err != nil {
			r.Log.Debug().Err(err).Msg("cannot report to the control database") // status finds that for itself
			interval = troubleInterval
		}
		cancel()
		if retry.Sleep(ctx, interval) != nil {
			return
		}
	}
}
