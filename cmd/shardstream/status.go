package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/shardstream/shardstream/internal/admin"
)

func (a *app) statusCommand() *cobra.Command {
	var watch, traffic bool
	command := a.reporting(&cobra.Command{
		Use: "status", Short: "Show lag, retained WAL, backfills and dead letters", Args: cobra.NoArgs,
		Long:    "Status asks the servers, not a running process. Without --watch, it exits with 1 if something needs an operator.",
		Example: "  shardstream status --json\n  shardstream status --watch",
		RunE: a.withPipeline(func(ctx context.Context, p *admin.Pipeline, _ []string) error {
			switch {
			case watch:
				return a.watchStatus(ctx, p.Monitor(ctx))
			case traffic:
				return a.reportStatus(p.Monitor(ctx).Sample())
			}
			return a.reportStatus(p.Status(ctx))
		}),
	})
	command.Flags().BoolVarP(&watch, "watch", "w", false, "show it again each second, with the traffic, until stopped; with --json, one line each time")
	command.Flags().BoolVar(&traffic, "traffic", false, "first listen for a few seconds, to add each shard's share of writes and the hottest shard keys")
	return command
}

func (a *app) reportStatus(status *admin.Status) (err error) {
	if a.json {
		err = printJSON(status)
	} else {
		err = printStatus(status)
	}
	if err == nil && status.Troubled() {
		return errReported
	}
	return err
}

func (a *app) watchStatus(ctx context.Context, monitor *admin.Monitor) (err error) {
	const clearScreen = "\x1b[H\x1b[2J"
	between := "\n"
	if term.IsTerminal(int(os.Stdout.Fd())) {
		between = clearScreen
	}
	for tick := time.Tick(time.Second); err == nil; {
		if status := monitor.Watch(); a.json {
			err = json.NewEncoder(os.Stdout).Encode(status)
		} else {
			fmt.Printf("%s%s at %s\n\n", between, status.Name, status.At.Local().Format(time.TimeOnly))
			err = printStatus(status)
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return nil
		}
	}
	return err
}
