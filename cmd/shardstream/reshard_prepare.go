package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/childkey"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
)

func (a *app) prepareCommand() *cobra.Command {
	var request childkey.Request
	command := &cobra.Command{
		Use: "prepare", Short: "Print the online migration that gives child tables the shard key", Args: cobra.NoArgs,
		Long: "A move takes only rows that have a shard key. " +
			"Prepare follows the foreign keys of the tables without one,\n" +
			"and prints a script for psql, which ends in the lines for the configuration. It changes nothing.",
		Example: "  shardstream reshard prepare > child-keys.sql\n  psql postgres://app@db1/shop -f child-keys.sql",
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, _ []string) error {
			plan, err := childkey.Prepare(ctx, p, request)
			if err != nil {
				return err
			}
			if !a.json {
				printNotes(append(plan.Notes, nextSteps(plan)...))
			}
			return show(a, plan, printMigration)
		}),
	}
	command.Flags().StringArrayVar(&request.Via, "via", nil,
		"the foreign key to follow where a table has several, as `TABLE.COLUMN` (repeatable)")
	command.Flags().StringArrayVar(&request.Shards, "shard", nil, "only this `shard` (repeatable)")
	return a.withJSON(command)
}

func nextSteps(plan *childkey.Plan) []string {
	steps := []string{"No table needs a migration."}
	if plan.SQL != "" {
		steps = []string{"Run this script with psql on: " + strings.Join(plan.Shards, ", ") + "."}
	}
	if len(plan.Lines) > 0 {
		steps = append(steps, "Then have these lines under tables, and run `shardstream setup`:")
	}
	for _, line := range plan.Lines {
		steps = append(steps, "  "+line)
	}
	return steps
}

func printMigration(out printer, plan *childkey.Plan) {
	if plan.SQL != "" {
		fmt.Fprintln(out, plan.SQL)
	}
	for _, line := range nextSteps(plan) {
		out.line("-- %s", line)
	}
}
