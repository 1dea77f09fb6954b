package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/internal/admin"
)

// queueing makes a command that queues backfills and can wait for them.
func (a *app) queueing(command *cobra.Command, queue func(context.Context, *admin.Pipeline, admin.Selection) ([]admin.Queued, error)) *cobra.Command {
	var selection admin.Selection
	var follow bool
	command.Args = cobra.NoArgs
	command.RunE = a.withPipeline(func(ctx context.Context, p *admin.Pipeline, _ []string) error {
		queued, err := queue(ctx, p, selection)
		switch {
		case err != nil:
			return err
		case a.json:
			err = printJSON(queued)
		default:
			fmt.Printf("Queued %d backfills. `shardstream run` carries them out, and `shardstream wait` follows them.\n", len(queued))
		}
		if err != nil || !follow {
			return err
		}
		return wait(ctx, p, selection.Tables, 0)
	})
	selectionFlags(command, &selection, true)
	command.Flags().BoolVar(&follow, "wait", false, "return when every target has the rows")
	return a.reporting(command)
}

func (a *app) backfillCommand() *cobra.Command {
	return a.queueing(&cobra.Command{
		Use: "backfill", Short: "Publish existing rows again, and remove those that are gone",
		Long:    "A first load, a new table or index, and a gap in history are backfilled without this command.",
		Example: "  shardstream backfill --table orders --key 42 --target search --wait",
	}, func(ctx context.Context, p *admin.Pipeline, s admin.Selection) ([]admin.Queued, error) {
		return p.Backfill(ctx, s)
	})
}

func (a *app) rebuildCommand() *cobra.Command {
	var tables []string
	var timeout time.Duration
	command := &cobra.Command{
		Use: "rebuild TARGET", Short: "Fill a new target beside the old one, then swap them", Args: cobra.ExactArgs(1),
		Long: "TARGET is gsi, search, analytics or the name of one index. `shardstream run` does the filling.\n" +
			"Use it after changing a mapping, sort key, normaliser or the set of stores, and after losing a topic or a target.\n" +
			"If it is interrupted, run it again.",
		Example: "  shardstream rebuild search --table orders\n  shardstream rebuild orders_by_email",
		RunE: a.withPipeline(func(ctx context.Context, p *admin.Pipeline, args []string) error {
			ctx, cancel := within(ctx, timeout)
			defer cancel()
			progress, finish := showProgress()
			err := p.Rebuild(ctx, args[0], tables, progress)
			if finish(); err == nil {
				fmt.Println("Rebuilt and swapped.")
			}
			return err
		}),
	}
	command.Flags().StringArrayVar(&tables, "table", nil, "only what is derived from this `table` (repeatable)")
	command.Flags().DurationVar(&timeout, "timeout", 0, "stop waiting after this long (default: never)")
	return command
}

func (a *app) deadLettersCommand() *cobra.Command {
	var selection admin.Selection
	list := a.reporting(&cobra.Command{
		Use: "list", Short: "List the rows that a target has rejected", Args: cobra.NoArgs,
		Example: "  shardstream dead-letters list --target search",
		RunE: a.withPipeline(func(ctx context.Context, p *admin.Pipeline, _ []string) error {
			letters, err := deadLetters(ctx, p, selection)
			switch {
			case err != nil:
				return err
			case a.json:
				return printJSON(letters)
			}
			t := newTable("TARGET", "TABLE", "SHARD", "KEY", "AT", "REASON")
			for _, l := range letters {
				t.row(l.Target, l.Table, l.Source, l.Identity, l.At.UTC().Format(time.RFC3339), l.Reason)
			}
			return t.end()
		}),
	})
	selectionFlags(list, &selection, true)
	retry := a.queueing(&cobra.Command{
		Use: "retry", Short: "Backfill the rejected rows", Example: "  shardstream dead-letters retry --wait",
	}, func(ctx context.Context, p *admin.Pipeline, s admin.Selection) ([]admin.Queued, error) {
		letters, err := deadLetters(ctx, p, s)
		if err != nil {
			return nil, err
		}
		return p.Retry(ctx, letters)
	})
	return parent("dead-letters", "List or retry the rows that a target has rejected", list, retry)
}

func deadLetters(ctx context.Context, p *admin.Pipeline, s admin.Selection) ([]admin.DeadLetter, error) {
	letters, more, err := p.DeadLetters(ctx, s)
	if more > 0 {
		fmt.Fprintf(os.Stderr, "%d more were not looked at. Retry these first, or backfill the table.\n", more)
	}
	return letters, err
}
