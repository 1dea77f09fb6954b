// Command shardstream streams sharded PostgreSQL through Kafka into indexes, search and analytics.
//
// This package holds only flags and printing. What the commands do is in the packages under internal.
// Read root.go first.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/shardstream/shardstream/internal/blame"
)

// errReported is a failure that the command has already described.
var errReported = errors.New("reported")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(execute(ctx))
}

func execute(ctx context.Context) (status int) {
	a := &app{}
	command, err := a.root().ExecuteContextC(ctx)
	_, usage := errors.AsType[blame.Usage](err)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReported):
		return 1
	case usage || !a.started:
		fmt.Fprintf(os.Stderr, "shardstream: %v\nSee `%s --help`.\n", err, command.CommandPath())
		return 2
	}
	fmt.Fprintln(os.Stderr, "shardstream:", err)
	return 1
}
