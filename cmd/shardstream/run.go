package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/daemon"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/ops"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/config"
)

func (a *app) runCommand() *cobra.Command {
	process := &daemon.Process{Load: func() (*config.Config, error) { return config.Load(a.configPath) }}
	var profilePath string
	command := &cobra.Command{
		Use: "run", Short: "Run the pipeline until it is stopped", Args: cobra.NoArgs,
		Long: "Run keeps no local state. " +
			"Several processes with the same file share the work, and take over from one another.",
		Example: "  shardstream run\n  shardstream run --roles capture --listen 127.0.0.1:9100",
		RunE: a.action(func(ctx context.Context, _ []string) error {
			process.Log = a.log
			return profiled(profilePath, func() error { return process.Run(ctx) })
		}),
	}
	command.Flags().StringSliceVar(&process.Roles, "roles", daemon.Roles(), "the `roles` to run")
	command.Flags().StringVar(&process.Listen, "listen", "",
		"the HTTP `address`, in place of api.listen; without the api role it serves health and metrics")
	command.Flags().StringVar(&profilePath, "cpu-profile", "", "write a CPU profile to this `file`")
	command.Flags().Lookup("cpu-profile").Hidden = true
	return command
}

func (a *app) waitCommand() *cobra.Command {
	return a.withTables(a.withTimeout("give up", &cobra.Command{
		Use: "wait", Short: "Wait until every target shows all that is committed", Args: cobra.NoArgs,
		Long:    "If a table's views are paused, it waits for all others, names the cause, and exits with 1.",
		Example: "  shardstream wait --timeout 2m\n  shardstream wait --table orders",
		RunE:    a.withPipeline(a.wait),
	}))
}

func (a *app) wait(ctx context.Context, p *pipeline.Pipeline, _ []string) (err error) {
	// Without --table the list stays empty, so that the wait also covers the tables which capture has yet to find.
	awaited := pipeline.Selection{Tables: a.selection.Tables}
	if len(awaited.Tables) > 0 {
		if awaited, err = p.Resolve(ctx, awaited); err != nil {
			return err
		}
	}
	err = withProgress(func(report pipeline.Reporter) error { return p.Wait(ctx, awaited.Tables, report) })
	if err == nil {
		fmt.Fprintln(os.Stderr, "Every target has caught up.")
	}
	return err
}

func (a *app) tailCommand() *cobra.Command {
	var fromStart bool
	var limit int
	command := &cobra.Command{
		Use: "tail", Short: "Print the live stream, one change a line", Args: cobra.NoArgs,
		Example: "  shardstream tail --table orders --key 42\n  shardstream tail --from-start --limit 10",
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, _ []string) error {
			return ops.Tail(ctx, p, a.selection, fromStart, limit, os.Stdout)
		}),
	}
	command.Flags().BoolVar(&fromStart, "from-start", false, "begin at the oldest record that Kafka has")
	command.Flags().IntVarP(&limit, "limit", "n", 0, "stop after this many changes")
	command.Flags().Bool("json", true, "each line is JSON in any case")
	return a.withRows(command)
}
