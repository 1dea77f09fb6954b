package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/internal/admin"
)

func (a *app) checkCommand() *cobra.Command {
	var grants bool
	command := a.reporting(&cobra.Command{
		Use: "check", Short: "Check every server, changing nothing", Args: cobra.NoArgs,
		Example: "  shardstream check -c shop.yaml\n  shardstream check --grants > for-the-administrators.txt",
		RunE: a.withPipeline(func(ctx context.Context, p *admin.Pipeline, _ []string) error {
			if grants {
				return a.printGrants(p.Grants())
			}
			plan := p.Check(ctx)
			if a.json {
				return cmp.Or(printJSON(map[string]any{"ok": !plan.Troubled(), "servers": plan.Servers, "setup_steps": plan.Steps()}), troubled(plan))
			}
			printFindings(os.Stdout, plan, true)
			if plan.Blocked() {
				fmt.Println("For all grants and ACLs that the pipeline needs: shardstream check --grants")
			} else if plan.Steps() > 0 && !plan.Troubled() {
				fmt.Println("Ready. Next: shardstream setup")
			}
			return troubled(plan)
		}),
	})
	command.Flags().BoolVar(&grants, "grants", false, "print the grants and Kafka ACLs that the pipeline needs, asking no server")
	return command
}

func (a *app) printGrants(all []admin.Grants) error {
	if a.json {
		return printJSON(all)
	}
	for _, grants := range all {
		fmt.Printf("==== %s ====\n%s\n\n", strings.Join(grants.Servers, ", "), strings.Join(grants.Statements, "\n"))
	}
	return nil
}
