package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/blame"
)

type route struct {
	Key   string `json:"key"`
	Shard string `json:"shard"`
}

func (a *app) routeCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use: "route KEY...", Short: "Print the shard that owns each shard key", Args: cobra.MinimumNArgs(1),
		Long: "Route uses the recorded placement, and before setup the one in the file. " +
			"Put -- before a negative key.",
		Example: "  shardstream route 42 4920\n  shardstream route -- -7",
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, keys []string) error {
			watcher := p.Placement(ctx)
			if err := watcher.Doubt(); err != nil {
				return err
			}
			placement := watcher.Placement()
			var routes []route
			for _, key := range keys {
				if err := placement.CheckKey(key); err != nil {
					return blame.Usage(err.Error())
				}
				shard, placed := placement.ReadOwner(key)
				if !placed {
					return fmt.Errorf(
						"no placement says where key %q belongs: describe the application's rule under placement", key)
				}
				routes = append(routes, route{key, shard})
			}
			return show(a, routes, printRoutes)
		}),
	})
}

func printRoutes(out printer, routes []route) {
	for _, r := range routes {
		out.line("%s", r.Shard)
	}
}
