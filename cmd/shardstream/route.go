package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
)

type route struct {
	Key   string `json:"key"`
	Shard string `json:"shard"`
}

func (a *app) routeCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use: "route KEY...", Short: "Print the shard that owns each shard key", Args: cobra.MinimumNArgs(1),
		Long: "Route uses the recorded placement, and before setup the one in the file. " +
			"A key counts by its value, so 07 is 7 if the shard key is an integer. Put -- before a negative key.",
		Example: "  shardstream route 42 4920\n  shardstream route -- -7",
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, keys []string) error {
			found, _, err := p.Placement(ctx).Route(ctx, p.KeyPrinter(), keys)
			if err != nil {
				return err
			}
			var routes []route
			for _, r := range found {
				if r.Read == nil {
					return fmt.Errorf(
						"no placement says where key %q belongs: describe the application's rule under placement",
						r.Key)
				}
				routes = append(routes, route{r.Key, *r.Read})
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
