// Command bench measures the real binary on real servers, beside its peers. docs/performance.md has the method.
//
// Start with the list of rows in main.go. A row is one workload, and one row of the report; each is in a row_*.go file.
// It runs some contenders, which are Shardstream and the programs that it is compared with, its peers.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

type options struct {
	binary, profiles, json, chart string
	runs                          int
	scale                         float64
	noDebezium, verbose           bool
}

// row is one workload. What it starts is released when it ends.
type row struct {
	name    string
	measure func(ctx context.Context, b *bench) (outcome, error)
}

var rows = []row{
	// This comes first: after the other rows, writes to tenants that are not moving stall too.
	{"cutover", cutoverPause},
	{"drain-bulk", drainBulk},
	{"drain-oltp", drainOLTP},
	{"drain-huge", drainHuge},
	{"ceiling-bulk", ceiling(orders, 2_000_000)},
	{"ceiling-oltp", ceiling(oneRowUpdates, 250_000)},
	{"ceiling-veth", ceiling(acrossVeth, 2_000_000)},
	{"latency-kafka", commitToKafka},
	{"backfill", backfill},
	{"latency-lookup", commitToLookup},
	{"input-narrow", drainVariation(narrowRows, 500_000)},
	{"input-2kb", drainHardInput(largeRows, 160_000)},
	{"input-columns", drainVariation(wideRows, 80_000)},
	{"input-toast", drainHardInput(toastedRows, 50_000)},
	{"input-key", drainKeyOnly},
	{"input-hot", drainVariation(hotTenant, 300_000)},
	{"input-tables-3", drainVariation(overTables(3), 300_000)},
	{"input-tables-300", drainVariation(overTables(300), 300_000)},
	{"input-veth", drainVariation(acrossVeth, 300_000)},
	{"input-shards-8", drainHardInput(overShards(8), 300_000)},
	{"input-shards-32", drainVariation(overShards(32), 300_000)},
	{"backlog-shards", backlogOverShards},
	{"idle-shards", idle},
	{"idle-indexes", idleIndexes},
	{"fleet", largeFleet},
	{"tenfold-rows", tenfoldRows},
	{"tenfold-shards", tenfoldShards},
	{"tenfold-tables", tenfoldTables},
	{"tenfold-tenants", tenfoldTenants},
	{"sink-index", sinkIndex},
	{"sink-stores", sinkStores},
	{"sink-search", sinkSearch},
	{"sink-clickhouse", sinkClickHouse(3_000_000)},
	{"sink-clickhouse-short", sinkClickHouse(800_000)},
	{"sink-updates", sinkVariation(oneRowUpdates, 500_000)},
	{"sink-2kb", sinkVariation(largeRows, 160_000)},
	{"query-clickhouse", queryClickHouse},
	{"subscribe", subscribe},
	{"lookup-rate", lookupRate(manyClients)},
	{"lookup-rate-few", lookupRate(fewClients)},
	{"lookup-stall", lookupStall},
	{"lookup-newest", lookupNewest},
	{"index-where", indexOfKind("where")},
	{"index-order", indexOfKind("order")},
	{"index-path", indexOfKind("path")},
	{"index-each", indexOfKind("each")},
	{"index-from", indexOfKind("from")},
	{"claims", claims},
	{"move", moveCopy},
	{"commands", commands},
	{"verify-tables", verifyTables},
	{"audit", auditCost},
	{"harm-pgbench-full", harm(tpcb, "full")},
	{"harm-pgbench-key", harm(tpcb, "key")},
	{"harm-counter-full", harm(counter, "full")},
	{"harm-counter-key", harm(counter, "key", atMost(1.2, walPerTransaction, noPipeline))},
}

func main() {
	if len(os.Args) == 3 && os.Args[1] == handlerArgument {
		exit(serveHandler([]byte(os.Args[2])))
	}
	var o options
	flag.StringVar(&o.binary, "binary", "bin/shardstream", "the `program` to measure")
	flag.IntVar(&o.runs, "runs", 3, "runs of each contender")
	flag.Float64Var(&o.scale, "scale", 1, "multiplies every size and duration")
	flag.BoolVar(&o.noDebezium, "no-debezium", false, "leave out the Debezium contenders")
	flag.StringVar(&o.profiles, "profile", "", "write a CPU profile of each of our runs into this `folder`")
	flag.StringVar(&o.json, "json", "bin/bench.json", "write the figures to this `file`")
	flag.StringVar(&o.chart, "svg", "", "draw the headline ratios in this `file`")
	flag.BoolVar(&o.verbose, "v", false, "print each run's figures")
	flag.Usage = usage
	flag.Parse()
	chosen := choose(flag.Args())
	if chosen == nil || o.runs < 1 || o.scale <= 0 {
		usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	exit(run(ctx, o, chosen))
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func usage() {
	fmt.Fprint(os.Stderr,
		"Usage: bench [flags] [row...]\n\nA name such as drain selects every row that starts with it. Rows:\n")
	for _, r := range rows {
		fmt.Fprintln(os.Stderr, " ", r.name)
	}
	fmt.Fprint(os.Stderr, "\nFlags:\n")
	flag.PrintDefaults()
}

// choose gives nil if a name selects no row.
func choose(names []string) []row {
	if len(names) == 0 {
		return rows
	}
	var chosen []row
	for _, name := range names {
		before := len(chosen)
		for _, r := range rows {
			if strings.HasPrefix(r.name+"-", name+"-") {
				chosen = append(chosen, r)
			}
		}
		if len(chosen) == before {
			fmt.Fprintf(os.Stderr, "bench: there is no row %q\n", name)
			return nil
		}
	}
	return chosen
}

// run fails for a row that fails, but not for a target that is missed.
func run(ctx context.Context, o options, chosen []row) (err error) {
	b, err := newBench(ctx, o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.close()) }()
	result := &report{Started: time.Now(), Machine: describeMachine(), Runs: o.runs, Scale: o.scale}
	result.printHeading()
	var failed []string
	for _, r := range chosen {
		measured := b.measure(ctx, r)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		measured.print()
		if measured.Error != "" {
			failed = append(failed, r.name)
		}
		result.Rows = append(result.Rows, measured)
		if err := result.writeJSON(o.json); err != nil {
			return err
		}
	}
	if o.chart != "" {
		if err := result.writeChart(o.chart); err != nil {
			return err
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("failed rows: %s", strings.Join(failed, ", "))
	}
	return nil
}
