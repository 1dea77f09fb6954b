package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/internal/admin"
)

func (a *app) statusCommand() *cobra.Command {
	return a.reporting(&cobra.Command{
		Use: "status", Short: "Show lag, retained WAL, backfills and dead letters", Args: cobra.NoArgs,
		Long:    "Status asks the servers, not a running process. It exits with 1 if something needs an operator.",
		Example: "  shardstream status --json",
		RunE: a.withPipeline(func(ctx context.Context, p *admin.Pipeline, _ []string) (err error) {
			status := p.Status(ctx)
			if a.json {
				err = printJSON(status)
			} else {
				err = printStatus(status)
			}
			if err == nil && status.Troubled() {
				return errReported
			}
			return err
		}),
	})
}

func printStatus(status *admin.Status) error {
	var problems []string
	note := func(name string, found []string) {
		for _, problem := range found {
			problems = append(problems, fmt.Sprintf("PROBLEM  %s: %s", name, printable(problem)))
		}
	}
	shards := newTable("SHARD", "STATE", "ERA", "LAG", "RETAINED WAL", "BACKFILL")
	for _, s := range status.Shards {
		backfill := "-"
		if len(s.Backfills) > 0 {
			b := s.Backfills[0]
			backfill = fmt.Sprintf("%s %.0f%% (%s rows), %d more queued", b.Table, b.Percent, humanize.Comma(b.Rows), len(s.Backfills)-1)
		}
		shards.row(s.Name, s.State, s.Era, humanize.IBytes(uint64(max(0, s.Lag))), humanize.IBytes(uint64(max(0, s.RetainedWAL))), backfill)
		note("shard "+s.Name, s.Problems)
	}
	if err := shards.end(); err != nil {
		return err
	}
	fmt.Println()
	targets := newTable("TARGET", "STATE", "LAG", "BACKLOG", "DEAD LETTERS", "LOADING")
	for _, t := range status.Targets {
		lag, loading := summarize(t.Shards)
		targets.row(t.Name, t.State, lag, humanize.Comma(t.Backlog), t.DeadLetters, loading)
		note(t.Name, t.Problems)
	}
	err := targets.end()
	if len(problems) > 0 {
		fmt.Printf("\n%s\n", strings.Join(problems, "\n"))
	}
	return err
}

// summarize names the shard that a target is furthest behind, and the views that are loading from any.
func summarize(sources []admin.SourceStatus) (lag, loading string) {
	lag, worst := "-", -1.0
	var views []string
	for _, s := range sources {
		if views = append(views, s.Loading...); s.LagSeconds != nil && *s.LagSeconds > worst {
			worst, lag = *s.LagSeconds, fmt.Sprintf("%.1fs (%s)", *s.LagSeconds, s.Name)
		}
	}
	slices.Sort(views)
	return lag, cmp.Or(strings.Join(slices.Compact(views), ", "), "-")
}
