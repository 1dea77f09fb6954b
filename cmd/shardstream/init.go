package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/starter"
)

func (a *app) initCommand() *cobra.Command {
	var options starter.Options
	command := &cobra.Command{
		Use: "init URL...", Short: "Inspect shards and print a starter configuration", Args: cobra.MinimumNArgs(1),
		Example: "  shardstream init postgres://app@db1/shop postgres://app@db2/shop > shardstream.yaml",
		RunE: a.action(func(ctx context.Context, urls []string) error {
			options.Shards = urls
			file, err := starter.Write(ctx, options)
			fmt.Print(file.Text)
			for _, note := range file.Notes {
				fmt.Fprintln(os.Stderr, note)
			}
			return err
		}),
	}
	brokers := strings.Split(cmp.Or(os.Getenv("KAFKA_BROKERS"), "127.0.0.1:9092"), ",")
	flags := command.Flags()
	flags.StringVar(&options.Name, "name", "main", "the pipeline's `name`")
	flags.StringVar(&options.ShardKey, "shard-key", "",
		"the `column` that the tables are sharded by (default: guessed)")
	flags.StringVar(&options.Store, "store", "", "the `URL` of a database for the index (default: the first shard)")
	flags.StringSliceVar(&options.Brokers, "brokers", brokers, "Kafka's `addresses`")
	flags.StringVar(&options.Search, "search", "", "the `URL` of an Elasticsearch or OpenSearch to keep every table in")
	flags.StringVar(&options.Analytics, "analytics", "", "the `URL` of a ClickHouse to keep every table in")
	return command
}
