package main

import (
	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/internal/admin"
	"github.com/shardstream/shardstream/internal/config"
)

// addCompletions lets the shell offer the names in the configuration file. No server is asked.
func (a *app) addCompletions(command *cobra.Command) {
	shards := a.completing((*config.Config).ShardNames)
	targets := a.completing(targetNames)
	for flag, complete := range map[string]cobra.CompletionFunc{
		"shard": shards, "to": shards, "target": targets, "table": a.completing((*config.Config).TableNames),
		"roles":     cobra.FixedCompletions(admin.Roles, cobra.ShellCompDirectiveNoFileComp),
		"log-level": cobra.FixedCompletions([]string{"debug", "info", "warn", "error"}, cobra.ShellCompDirectiveNoFileComp),
	} {
		_ = command.RegisterFlagCompletionFunc(flag, complete) // it fails for a flag that the command lacks
	}
	switch {
	case command.Name() == "lookup":
		command.ValidArgsFunction = firstArgument(a.completing((*config.Config).IndexNames))
	case command.Name() == "rebuild":
		command.ValidArgsFunction = firstArgument(targets)
	case command.HasParent() && command.Parent().Name() == "shard":
		command.ValidArgsFunction = firstArgument(shards)
	}
	for _, child := range command.Commands() {
		a.addCompletions(child)
	}
}

func (a *app) completing(names func(*config.Config) []string) cobra.CompletionFunc {
	return func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		cfg, err := config.Load(a.configPath)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return names(cfg), cobra.ShellCompDirectiveNoFileComp
	}
}

func firstArgument(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(command, args, prefix)
	}
}

func targetNames(cfg *config.Config) (names []string) {
	if len(cfg.GSI.Stores) > 0 {
		names = append(names, "gsi")
	}
	if cfg.Search != nil {
		names = append(names, "search")
	}
	if cfg.Analytics != nil {
		names = append(names, "analytics")
	}
	return names
}
