// Command localstack starts and stops the local stack of the checkout in the
// current folder. It is what make up and make down run. With share, it runs a
// command whose processes share servers, as make test does with go test. With
// typecheck, it checks the Python and Node scripts in some folders, for make lint.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/shardstream/shardstream/deploy/stack"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 1 && args[0] == "up":
		err = up(ctx)
	case len(args) == 1 && args[0] == "down":
		err = down(ctx)
	case len(args) > 1 && args[0] == "share":
		err = stack.RunSharing(ctx, args[1], args[2:]...)
	case len(args) > 1 && args[0] == "typecheck":
		err = stack.TypeCheck(ctx, args[1:]...)
	default:
		fmt.Fprintln(os.Stderr, "usage: localstack up|down|share COMMAND...|typecheck FOLDER...")
		os.Exit(2)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "localstack:", err)
		os.Exit(1)
	}
}

func up(ctx context.Context) error {
	fmt.Println("Starting PostgreSQL, Kafka, search and ClickHouse")
	servers, err := stack.Up(ctx, ".")
	if err != nil {
		return fmt.Errorf("%w\nServers that did start still run: make up goes on from here, and make down ends them",
			err)
	}
	fmt.Printf("The local stack is up. %s holds:\n  %s\n", stack.EnvFile, strings.Join(servers.Env(), "\n  "))
	return nil
}

func down(ctx context.Context) error {
	if err := stack.Down(ctx, "."); err != nil {
		return err
	}
	fmt.Println("The local stack is down, and its data is deleted.")
	return nil
}
