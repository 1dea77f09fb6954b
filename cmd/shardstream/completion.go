package main

import (
	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/daemon"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
)

// noFiles keeps the shell from offering the names of files.
const noFiles = cobra.ShellCompDirectiveNoFileComp

// addCompletions lets the shell offer the names in the configuration file. No server is asked.
func (a *app) addCompletions(command *cobra.Command) {
	shards := a.completing((*config.Config).ShardNames)
	targets := a.completing(configuredKinds)
	for flag, complete := range map[string]cobra.CompletionFunc{
		"shard": shards, "from": shards, "without": shards, "to": a.completing(destinations), "target": targets,
		"table":     a.completing((*config.Config).TableNames),
		"roles":     cobra.FixedCompletions(daemon.Roles(), noFiles),
		"log-level": cobra.FixedCompletions([]string{"debug", "info", "warn", "error"}, noFiles),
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
			return nil, noFiles
		}
		return names(cfg), noFiles
	}
}

func firstArgument(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, noFiles
		}
		return complete(command, args, prefix)
	}
}

// destinations names the shards and the groups.
func destinations(cfg *config.Config) []string {
	if cfg.Placement == nil {
		return cfg.ShardNames()
	}
	return lists.Union(cfg.ShardNames(), lists.Keys(cfg.Placement.Groups))
}

// configuredKinds names the kinds of which the configuration has a target.
func configuredKinds(cfg *config.Config) []string {
	p, err := pipeline.Open(cfg, zerolog.Nop())
	if err != nil {
		return nil
	}
	defer p.Close()
	return lists.Filter(pipeline.KindNames(), func(kind string) bool { return len(p.TargetsNamed(kind)) > 0 })
}
