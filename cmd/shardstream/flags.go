package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
)

// withJSON gives a command --json.
func (a *app) withJSON(command *cobra.Command) *cobra.Command {
	command.Flags().BoolVar(&a.json, "json", false, "print JSON")
	return command
}

// withTimeout gives a command --timeout. The verb says what happens when it passes.
func (a *app) withTimeout(verb string, command *cobra.Command) *cobra.Command {
	command.Flags().DurationVar(&a.timeout, "timeout", 0, verb+" after this long (default: never)")
	return command
}

// withTables gives a command --table.
func (a *app) withTables(command *cobra.Command) *cobra.Command {
	command.Flags().StringArrayVar(&a.selection.Tables, "table", nil, "only this `table` (repeatable)")
	return command
}

// withRows gives a command --table, --shard and --key.
func (a *app) withRows(command *cobra.Command) *cobra.Command {
	command.Flags().StringArrayVar(&a.selection.Shards, "shard", nil, "only this `shard` (repeatable)")
	command.Flags().StringArrayVar(&a.selection.Keys, "key", nil, "only rows with this shard `key` (repeatable)")
	return a.withTables(command)
}

// withSelection gives a command the flags of withRows, and --target.
func (a *app) withSelection(command *cobra.Command) *cobra.Command {
	names := pipeline.KindNames()
	names = slices.Insert(names, slices.Index(names, "gsi")+1, "gsi.<store>")
	command.Flags().StringVar(&a.selection.Target, "target", "", "only this `target`: "+oneOf(names))
	return a.withRows(command)
}

// oneOf lists choices for a help text: "a, b or c".
func oneOf(choices []string) string {
	return strings.Join(choices[:len(choices)-1], ", ") + " or " + choices[len(choices)-1]
}
