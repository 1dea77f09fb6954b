package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/internal/admin"
)

func (a *app) initCommand() *cobra.Command {
	var starter admin.Starter
	command := &cobra.Command{
		Use: "init URL...", Short: "Inspect shards and print a starter configuration", Args: cobra.MinimumNArgs(1),
		Example: "  shardstream init postgres://app@db1/shop postgres://app@db2/shop > shardstream.yaml",
		RunE: a.action(func(ctx context.Context, urls []string) error {
			starter.Shards = urls
			text, err := starter.Write(ctx)
			fmt.Print(text)
			return err
		}),
	}
	flags := command.Flags()
	flags.StringVar(&starter.Name, "name", "main", "the pipeline's `name`")
	flags.StringVar(&starter.ShardKey, "shard-key", "", "the `column` that the tables are sharded by (default: guessed)")
	flags.StringVar(&starter.Store, "store", "", "the `URL` of a database for the index (default: the first shard)")
	flags.StringSliceVar(&starter.Brokers, "brokers", strings.Split(cmp.Or(os.Getenv("KAFKA_BROKERS"), "127.0.0.1:9092"), ","), "Kafka's `addresses`")
	return command
}

func troubled(plan *admin.Plan) error {
	if plan.Troubled() {
		return errReported
	}
	return nil
}

func printFindings(out io.Writer, plan *admin.Plan, withHealthy bool) {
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

func (a *app) setupCommand() *cobra.Command {
	var dryRun bool
	command := &cobra.Command{
		Use: "setup", Short: "Create what the configuration needs", Args: cobra.NoArgs,
		Long: "Setup creates topics, publications, slots and targets, and removes the derived data of what has left the file.\n" +
			"It changes nothing unless every check passes. Run it again after each change to the file; running processes follow.",
		Example: "  shardstream setup --dry-run > for-the-dba.sql\n  shardstream setup",
		RunE: a.withPipeline(func(ctx context.Context, p *admin.Pipeline, _ []string) error {
			defer p.Exclusively(ctx)()
			plan := p.Plan(ctx)
			printFindings(os.Stderr, plan, false)
			switch {
			case plan.Blocked():
				fmt.Fprintln(os.Stderr, "Nothing was changed.")
				return errReported
			case dryRun:
				printSteps(plan)
				return nil
			}
			progress, finish := showProgress()
			done := 0.0
			err := plan.Apply(ctx, func() {
				done++
				progress("setting up", done/float64(plan.Steps()))
			})
			if finish(); err == nil {
				fmt.Printf("Set up, in %d steps. Next: shardstream run\n", plan.Steps())
			}
			return err
		}),
	}
	command.Flags().BoolVar(&dryRun, "dry-run", false, "print the statements for each server instead of running them")
	return command
}

func printSteps(plan *admin.Plan) {
	if plan.Steps() == 0 {
		fmt.Println("-- Nothing is left to do.")
	}
	for _, server := range plan.Servers {
		if len(server.Steps) > 0 {
			fmt.Printf("-- ==== %s ====\n", server.Name)
			for _, step := range server.Steps {
				fmt.Println(step.Text)
			}
			fmt.Println()
		}
	}
}

func (a *app) teardownCommand() *cobra.Command {
	var yes, targets, abandonMove bool
	command := &cobra.Command{
		Use: "teardown --yes", Short: "Remove the pipeline from the shards", Args: cobra.NoArgs,
		Long:    "Teardown removes the slots, publications, triggers and the pipeline's own schema. Tables keep REPLICA IDENTITY FULL.",
		Example: "  shardstream teardown --yes --targets",
		RunE: a.withPipeline(func(ctx context.Context, p *admin.Pipeline, _ []string) error {
			if !yes {
				return admin.Usage("teardown removes the replication slots, which cannot be undone; add --yes")
			}
			if err := p.Teardown(ctx, targets, abandonMove); err != nil {
				return err
			}
			fmt.Println("Removed.")
			return nil
		}),
	}
	command.Flags().BoolVar(&yes, "yes", false, "confirm")
	command.Flags().BoolVar(&targets, "targets", false, "also delete the topics, the control tables and all derived data")
	command.Flags().BoolVar(&abandonMove, "abandon-move", false, "go on though a move is open, leaving its rows on both shards")
	return command
}
