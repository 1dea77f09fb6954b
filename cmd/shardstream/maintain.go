package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/ops"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
)

// queueFunc queues the backfills that a selection calls for.
type queueFunc func(context.Context, *pipeline.Pipeline, pipeline.Selection) ([]ops.Queued, error)

// withBackfills completes a command that queues backfills and can wait for them.
func (a *app) withBackfills(queue queueFunc, command *cobra.Command) *cobra.Command {
	wait := command.Flags().Bool("wait", false, "return when every target has the rows")
	command.RunE = a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, args []string) error {
		queued, err := queue(ctx, p, a.selection)
		if err == nil {
			err = show(a, queued, printQueued)
		}
		if err != nil || !*wait {
			return err
		}
		return a.wait(ctx, p, args)
	})
	return a.withJSON(a.withSelection(command))
}

func printQueued(out printer, queued []ops.Queued) {
	out.line("Queued %d backfills. `shardstream run` carries them out, and `shardstream wait` follows them.",
		len(queued))
}

func (a *app) backfillCommand() *cobra.Command {
	return a.withBackfills(ops.Backfill, &cobra.Command{
		Use: "backfill", Short: "Publish existing rows again, and remove those that are gone", Args: cobra.NoArgs,
		Long:    "A first load, a new table or index, and a gap in history are backfilled without this command.",
		Example: "  shardstream backfill --table orders --key 42 --target search --wait",
	})
}

func (a *app) rebuildCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "rebuild TARGET", Short: "Fill a new target beside the old one, then swap them", Args: cobra.ExactArgs(1),
		Long: "TARGET is " + oneOf(append(pipeline.KindNames(), "the name of one index")) +
			". `shardstream run` does the filling.\n" +
			"Use it after changing a mapping, sort key, normaliser or the set of stores, " +
			"and after losing a topic or a target.\n" +
			"If it is interrupted, run it again.",
		Example: "  shardstream rebuild search --table orders\n  shardstream rebuild orders_by_email",
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, args []string) error {
			return a.follow("Rebuilt and swapped.", func(report pipeline.Reporter) error {
				return ops.Rebuild(ctx, p, args[0], a.selection.Tables, report)
			})
		}),
	}
	command.Flags().StringArrayVar(&a.selection.Tables, "table", nil,
		"only what is derived from this `table` (repeatable)")
	return a.withTimeout("stop waiting", command)
}

func (a *app) deadLettersCommand() *cobra.Command {
	list := a.withJSON(a.withSelection(&cobra.Command{
		Use: "list", Short: "List the rows that a target has rejected", Args: cobra.NoArgs,
		Example: "  shardstream dead-letters list --target search",
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, _ []string) error {
			dead, err := deadLetters(ctx, p, a.selection)
			if err != nil {
				return err
			}
			return show(a, dead, printDeadLetters)
		}),
	}))
	retry := a.withBackfills(retryDeadLetters, &cobra.Command{
		Use: "retry", Short: "Read the rejected rows again", Args: cobra.NoArgs,
		Example: "  shardstream dead-letters retry --wait",
	})
	return parent("dead-letters", "List or retry the rows that a target has rejected", list, retry)
}

func deadLetters(ctx context.Context, p *pipeline.Pipeline, s pipeline.Selection) ([]ops.DeadLetter, error) {
	dead, more, err := ops.DeadLetters(ctx, p, s)
	if more > 0 {
		fmt.Fprintf(os.Stderr, "%d more were not looked at. Retry these first, or backfill the table.\n", more)
	}
	return dead, err
}

func retryDeadLetters(ctx context.Context, p *pipeline.Pipeline, s pipeline.Selection) ([]ops.Queued, error) {
	dead, err := deadLetters(ctx, p, s)
	if err != nil {
		return nil, err
	}
	return ops.RetryDeadLetters(ctx, p, dead)
}

func printDeadLetters(out printer, dead []ops.DeadLetter) {
	t := table{{"TARGET", "TABLE", "SHARD", "KEY", "AT", "REASON"}}
	for _, d := range dead {
		t = append(t, row{d.Target, d.Table, d.Source, d.Identity, d.At.UTC().Format(time.RFC3339), d.Reason})
	}
	out.table(t)
}
