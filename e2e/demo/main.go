// Command demo runs the shop on the local stack: two shards, live writes, and every kind of query.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/shardstream/shardstream/deploy/stack"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	var stay time.Duration
	if text := os.Getenv("DEMO_FOR"); text != "" {
		if stay, err = time.ParseDuration(text); err != nil || stay <= 0 {
			return fmt.Errorf("DEMO_FOR=%s is not a duration such as 20s", text)
		}
	}
	servers, err := stack.Temporary()
	if err != nil {
		return err
	}
	defer func() {
		heading("Stopping the servers and deleting their data")
		err = errors.Join(err, servers.Close())
	}()
	d, err := prepare(ctx, servers)
	if err != nil {
		return err
	}
	defer d.close()
	if err := d.show(ctx, "setup"); err != nil {
		return err
	}
	live, end := context.WithCancelCause(ctx)
	stopPipeline, err := d.startPipeline(end)
	if err != nil {
		end(nil)
		return err
	}
	defer stopPipeline()
	written := make(chan struct{})
	go func() {
		defer close(written)
		if err := d.write(live); err != nil {
			end(fmt.Errorf("the shop's writes: %w", err))
		}
	}()
	defer func() {
		end(nil)
		<-written
	}()
	if err := d.tour(live); err != nil {
		return errors.Join(err, context.Cause(live))
	}
	d.invite(stay)
	var over <-chan time.Time
	if stay > 0 {
		over = time.After(stay)
	}
	select {
	case <-over:
		return nil
	case <-live.Done():
		return context.Cause(live)
	}
}

func heading(text string) { fmt.Printf("\n== %s\n", text) }
