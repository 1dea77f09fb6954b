package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/internal/admin"
)

func (a *app) shardCommand() *cobra.Command {
	return parent("shard", "Pause, resume or remove a shard", a.pauseCommand(), a.resumeCommand(), a.removeCommand())
}

// onShard makes a command that takes one shard and a --timeout.
func (a *app) onShard(command *cobra.Command, body func(ctx context.Context, p *admin.Pipeline, shard string) error) *cobra.Command {
	var timeout time.Duration
	command.Args = cobra.ExactArgs(1)
	command.RunE = a.withPipeline(func(ctx context.Context, p *admin.Pipeline, args []string) error {
		ctx, cancel := within(ctx, timeout)
		defer cancel()
		return body(ctx, p, args[0])
	})
	command.Flags().DurationVar(&timeout, "timeout", 0, "stop waiting after this long (default: never)")
	return command
}

func (a *app) pauseCommand() *cobra.Command {
	return a.onShard(&cobra.Command{
		Use: "pause SHARD", Short: "Drain a shard and drop its slot, as for a major upgrade",
		Long: "Stop the application's writes first: they do not fail, but each table that is written is backfilled after the pause.\n" +
			"`shardstream run` does the draining. While the shard is paused, lookups are incomplete.\n" +
			"If it is interrupted, run it again, or undo it with `shard resume`.",
		Example: "  shardstream shard pause s1\n  pg_upgrade ...\n  shardstream shard resume s1",
	}, func(ctx context.Context, p *admin.Pipeline, shard string) error {
		progress, finish := showProgress()
		err := p.PauseShard(ctx, shard, progress)
		if finish(); err == nil {
			fmt.Printf("Paused: every target has all of %s, and its slot is dropped. Next: shardstream shard resume %[1]s\n", shard)
		}
		return err
	})
}

func (a *app) resumeCommand() *cobra.Command {
	return a.onShard(&cobra.Command{
		Use: "resume SHARD", Short: "Capture a paused shard again",
		Long: "If the shard's URL has changed, put it in the configuration and restart `shardstream run` first.\n" +
			"Making the slot waits for the transactions that are open on the shard's server.",
		Example: "  shardstream shard resume s1 && shardstream wait",
	}, func(ctx context.Context, p *admin.Pipeline, shard string) error {
		changed, err := p.ResumeShard(ctx, shard)
		switch {
		case err != nil:
		case len(changed) == 0:
			fmt.Println("Resumed. No write was missed.")
		default:
			fmt.Printf("Resumed. Changed during the pause, and to be backfilled: %s\n", printable(strings.Join(changed, ", ")))
		}
		return err
	})
}

func (a *app) removeCommand() *cobra.Command {
	var yes bool
	command := a.onShard(&cobra.Command{
		Use: "remove SHARD --yes", Short: "Remove a shard's rows from every target, and release the shard",
		Long: "The shard's own tables are left alone, and it need not be alive. The placement must give it no keys.\n" +
			"Afterwards take it out of the configuration and run `shardstream setup`; until then lookups are incomplete.",
		Example: "  shardstream shard remove s3 --yes",
	}, func(ctx context.Context, p *admin.Pipeline, shard string) error {
		if !yes {
			return admin.Usage("this removes the shard's rows from every target; add --yes")
		}
		progress, finish := showProgress()
		removal, err := p.RemoveShard(ctx, shard, progress)
		if finish(); removal.Unreleased != nil {
			fmt.Fprintf(os.Stderr, "The shard was not released: %v\nIf it is still in use, drop the pipeline's replication slot, publication and schema there: "+
				"the slot keeps WAL.\n", removal.Unreleased)
		}
		if err != nil {
			return err
		}
		fmt.Printf("Removed the rows of %s from every target.\n", shard)
		if p.Shards[shard] != nil {
			fmt.Println("Next: take it out of the configuration, and run shardstream setup")
		}
		return nil
	})
	command.Flags().BoolVar(&yes, "yes", false, "confirm")
	return command
}
