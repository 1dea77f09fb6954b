package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/ops"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/blame"
)

func (a *app) shardCommand() *cobra.Command {
	return parent("shard", "Make, pause, resume or remove a shard",
		a.initShardCommand(), a.pauseCommand(), a.resumeCommand(), a.removeCommand())
}

func (a *app) pauseCommand() *cobra.Command {
	return a.withTimeout("stop waiting", &cobra.Command{
		Use: "pause SHARD", Short: "Drain a shard and drop its slot, as for a major upgrade", Args: cobra.ExactArgs(1),
		Long: "Stop the application's writes first: they do not fail, " +
			"but each table that is written is backfilled after the pause.\n" +
			"`shardstream run` does the draining. While the shard is paused, lookups are incomplete.\n" +
			"If it is interrupted, run it again, or undo it with `shard resume`.",
		Example: "  shardstream shard pause s1\n  pg_upgrade ...\n  shardstream shard resume s1",
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, args []string) error {
			const paused = "Paused: every target has all of %s, and its slot is dropped. " +
				"Next: shardstream shard resume %[1]s"
			return a.follow(fmt.Sprintf(paused, args[0]), func(report pipeline.Reporter) error {
				return ops.PauseShard(ctx, p, args[0], report)
			})
		}),
	})
}

func (a *app) resumeCommand() *cobra.Command {
	return a.withTimeout("stop waiting", &cobra.Command{
		Use: "resume SHARD", Short: "Capture a paused shard again", Args: cobra.ExactArgs(1),
		Long: "If the shard's URL has changed, put it in the configuration and restart `shardstream run` first.\n" +
			"Making the slot waits for the transactions that are open on the shard's server.",
		Example: "  shardstream shard resume s1 && shardstream wait",
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, args []string) error {
			changed, err := ops.ResumeShard(ctx, p, args[0])
			if len(changed) == 0 {
				return a.sayUnless(err, "Resumed. No write was missed.")
			}
			return a.sayUnless(err, "Resumed. Changed during the pause, and to be backfilled: "+
				printable(strings.Join(changed, ", ")))
		}),
	})
}

func (a *app) removeCommand() *cobra.Command {
	var yes bool
	command := &cobra.Command{
		Use: "remove SHARD --yes", Short: "Remove a shard's rows from every target, and release the shard",
		Args: cobra.ExactArgs(1),
		Long: "The shard's own tables are left alone, and it need not be alive. The placement must give it no keys.\n" +
			"Afterwards take it out of the configuration and run `shardstream setup`; " +
			"until then lookups are incomplete.",
		Example: "  shardstream shard remove s3 --yes",
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, args []string) error {
			if !yes {
				return blame.Usage("this removes the shard's rows from every target; add --yes")
			}
			var removal ops.Removal
			err := withProgress(func(report pipeline.Reporter) (err error) {
				removal, err = ops.RemoveShard(ctx, p, args[0], report)
				return err
			})
			printNotes(removal.Notes)
			if removal.Unreleased != nil {
				fmt.Fprintf(os.Stderr, "The shard was not released: %v\nIf it is still in use, drop the pipeline's "+
					"replication slot, publication and schema there: the slot keeps WAL.\n", removal.Unreleased)
			}
			success := fmt.Sprintf("Removed the rows of %s from every target.", args[0])
			if p.Shards[args[0]] != nil {
				success += "\nNext: take it out of the configuration, and run shardstream setup"
			}
			return a.sayUnless(err, success)
		}),
	}
	command.Flags().BoolVar(&yes, "yes", false, "confirm")
	return a.withTimeout("stop waiting", command)
}
