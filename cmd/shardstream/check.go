package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/setup"
)

func (a *app) checkCommand() *cobra.Command {
	var grants bool
	command := a.withJSON(&cobra.Command{
		Use: "check", Short: "Check every server, changing nothing", Args: cobra.NoArgs,
		Example: "  shardstream check -c shop.yaml\n  shardstream check --grants > for-the-administrators.txt",
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, _ []string) error {
			if grants {
				return show(a, setup.ListGrants(p), printGrants)
			}
			plan := setup.Check(ctx, p)
			return cmp.Or(a.printCheck(plan), failIf(plan.HasProblems()))
		}),
	})
	command.Flags().BoolVar(&grants, "grants", false,
		"print the grants and Kafka ACLs that the pipeline needs, asking no server")
	return command
}

func (a *app) printCheck(plan *setup.Plan) error {
	if a.json {
		return printJSON(map[string]any{
			"ok": !plan.HasProblems(), "servers": plan.Servers, "setup_steps": plan.Steps(), "notes": plan.Notes,
			"postgres": append([]*setup.Capacity{}, plan.Capacities...),
		})
	}
	for _, note := range plan.Notes {
		fmt.Println("note     " + printable(note))
	}
	printFindings(os.Stdout, plan, true)
	if err := printText(plan.Capacities, printCapacities); err != nil {
		return err
	}
	if plan.Err() != nil {
		fmt.Println("For all grants and ACLs that the pipeline needs: shardstream check --grants")
	} else if plan.Steps() > 0 && !plan.HasProblems() {
		fmt.Println("Ready. Next: shardstream setup")
	}
	return nil
}

// printCapacities gives each figure as the pipeline's need, plus what others use, of the limit.
func printCapacities(out printer, all []*setup.Capacity) {
	if len(all) == 0 {
		return
	}
	cell := func(d setup.Demand) string { return fmt.Sprintf("%d + %d of %d", d.Pipeline, d.Others, d.Limit) }
	t := table{{"SERVER OF", "WALSENDERS", "SLOTS", "CONNECTIONS", "AT A PEAK"}}
	for _, c := range all {
		t = append(t, row{c.Name(), cell(c.Walsenders), cell(c.Slots), cell(c.Connections), cell(c.PeakConnections)})
	}
	out.line("")
	out.table(t)
	out.line("Each is the pipeline's need + what others use now, of the limit. Processes counted: %d.\n",
		all[0].Processes)
}

func printGrants(out printer, all []setup.Grants) {
	for _, grants := range all {
		fmt.Fprintf(out, "==== %s ====\n%s\n\n",
			strings.Join(grants.Servers, ", "), strings.Join(grants.Statements, "\n"))
	}
}
