package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/status"
)

func (a *app) statusCommand() *cobra.Command {
	var watch, traffic bool
	command := a.withJSON(&cobra.Command{
		Use: "status", Short: "Show lag, retained WAL, backfills and dead letters", Args: cobra.NoArgs,
		Long: "Status asks the servers, not a running process. " +
			"Without --watch, it exits with 1 if something needs an operator.",
		Example: "  shardstream status --json\n  shardstream status --watch",
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, _ []string) error {
			var current *status.Status
			switch {
			case watch:
				return a.watchStatus(ctx, status.NewMonitor(ctx, p))
			case traffic:
				current = status.NewMonitor(ctx, p).Sample()
			default:
				current = status.Read(ctx, p)
			}
			return cmp.Or(show(a, current, printStatus), failIf(len(current.Problems()) > 0))
		}),
	})
	command.Flags().BoolVarP(&watch, "watch", "w", false,
		"show it again each second, with the traffic, until stopped; with --json, one line each time")
	command.Flags().BoolVar(&traffic, "traffic", false,
		"first listen for a few seconds, to add each shard's share of writes and the hottest shard keys")
	return command
}

func (a *app) watchStatus(ctx context.Context, monitor *status.Monitor) (err error) {
	const clearScreen = "\x1b[H\x1b[2J"
	between := "\n"
	if term.IsTerminal(int(os.Stdout.Fd())) {
		between = clearScreen
	}
	for tick := time.Tick(time.Second); err == nil; {
		current := monitor.Watch()
		if a.json {
			err = json.NewEncoder(os.Stdout).Encode(current)
		} else {
			fmt.Printf("%s%s at %s\n\n", between, current.Name, current.At.Local().Format(time.TimeOnly))
			err = printText(current, printStatus)
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return nil
		}
	}
	return err
}
