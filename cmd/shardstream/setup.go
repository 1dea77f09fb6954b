package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/setup"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/sink/managed"
)

func printFindings(out io.Writer, plan *setup.Plan, withHealthy bool) {
	for _, server := range plan.Servers {
		if withHealthy && len(server.Problems) == 0 {
			fmt.Fprintf(out, "ok       %s\n", server.Name)
		}
		for _, problem := range server.Problems {
			fmt.Fprintf(out, "PROBLEM  %s: %s\n", server.Name, printable(problem))
		}
		for _, warning := range server.Warnings {
			fmt.Fprintf(out, "warning  %s: %s\n", server.Name, printable(warning))
		}
	}
}

func printNotes(notes []string) {
	for _, note := range notes {
		fmt.Fprintln(os.Stderr, printable(note))
	}
}

func (a *app) setupCommand() *cobra.Command {
	var dryRun bool
	command := &cobra.Command{
		Use: "setup", Short: "Create what the configuration needs", Args: cobra.NoArgs,
		Long: "Setup creates topics, publications, slots and targets, " +
			"and removes the derived data of what has left the file.\n" +
			"It changes nothing unless every check passes. Run it again after each change to the file; " +
			"running processes follow.",
		Example: "  shardstream setup --dry-run > for-the-dba.sql\n  shardstream setup",
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, _ []string) error {
			defer setup.LockViews(ctx, p)()
			plan := setup.NewPlan(ctx, p)
			printFindings(os.Stderr, plan, false)
			switch {
			case plan.Err() != nil:
				fmt.Fprintln(os.Stderr, "Nothing was changed.")
				return errReported
			case dryRun:
				return printText(plan, printSteps)
			}
			return a.follow(fmt.Sprintf("Set up, in %d steps. Next: shardstream run", plan.Steps()),
				func(report pipeline.Reporter) error {
					if err := plan.Apply(ctx, report); err != nil {
						return err
					}
					return setup.RequireMended(ctx, p.Targets)
				})
		}),
	}
	command.Flags().BoolVar(&dryRun, "dry-run", false, "print the statements for each server instead of running them")
	return command
}

func printSteps(out printer, plan *setup.Plan) {
	if plan.Steps() == 0 {
		out.line("-- Nothing is left to do.")
	}
	for _, server := range plan.Servers {
		if len(server.Steps) > 0 {
			steps := lists.Join(server.Steps, "\n", func(step managed.Step) string { return step.Text })
			fmt.Fprintf(out, "-- ==== %s ====\n%s\n\n", server.Name, steps)
		}
	}
}

func (a *app) teardownCommand() *cobra.Command {
	var yes bool
	var options setup.TeardownOptions
	command := &cobra.Command{
		Use: "teardown --yes", Short: "Remove the pipeline from the shards", Args: cobra.NoArgs,
		Long: "Teardown removes the slots, publications and the pipeline's own schema.\n" +
			"Tables get back the replica identity that they had. With a placement, require_owner keeps working.\n" +
			"If keys have been moved, the fence stays up, and the shards keep the placement for the next setup.",
		Example: "  shardstream teardown --yes --targets",
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, _ []string) error {
			if !yes {
				return blame.Usage("teardown removes the replication slots, which cannot be undone; add --yes")
			}
			notes, err := setup.Teardown(ctx, p, options)
			printNotes(notes)
			return a.sayUnless(err, "Removed.")
		}),
	}
	command.Flags().BoolVar(&yes, "yes", false, "confirm")
	command.Flags().BoolVar(&options.Targets, "targets", false,
		"also delete the topics, the control tables and all derived data")
	command.Flags().BoolVar(&options.AbandonMove, "abandon-move", false,
		"go on though a move is open, leaving its rows on both shards")
	command.Flags().BoolVar(&options.DropFence, "drop-fence", false,
		"also remove the fence and the saved placement, so that every shard accepts every key")
	return command
}
