package main

import (
	"context"
	"os"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/config"
)

// app is what all commands share. Only one command runs, so those with the same flag share its field.
type app struct {
	configPath, logLevel string
	json                 bool
	timeout              time.Duration
	selection            pipeline.Selection

	log zerolog.Logger
	// started is set once the command line has been accepted. An error before that is one of usage.
	started bool
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "shardstream",
		Short: "Change data capture for sharded PostgreSQL",
		Long: "Shardstream streams every shard's WAL through Kafka " +
			"into global secondary indexes, Elasticsearch and ClickHouse.\n" +
			"Exit status: 0 done, 1 failed or found a difference, 2 wrong usage.",
		Example: "  shardstream init postgres://db1/shop postgres://db2/shop > shardstream.yaml\n" +
			"  shardstream setup\n  shardstream run",
		Version:       version(),
		SilenceErrors: true, SilenceUsage: true,
	}
	root.PersistentFlags().StringVarP(&a.configPath, "config", "c", "shardstream.yaml", "the configuration `file`")
	root.PersistentFlags().StringVar(&a.logLevel, "log-level", "info", "debug, info, warn or error")
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Start", []*cobra.Command{a.initCommand(), a.checkCommand(), a.setupCommand(), a.runCommand()}},
		{"Look", []*cobra.Command{
			a.statusCommand(), a.waitCommand(), a.lookupCommand(), a.routeCommand(), a.tailCommand(),
		}},
		{"Maintain", []*cobra.Command{
			a.backfillCommand(), a.verifyCommand(), a.rebuildCommand(), a.deadLettersCommand(),
			a.shardCommand(), a.reshardCommand(), a.teardownCommand(),
		}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title + ":"})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
		}
	}
	root.AddCommand(a.versionCommand())
	a.addCompletions(root)
	return root
}

func init() { cobra.EnableCommandSorting = false }

// runFunc is the type of cobra.Command.RunE.
type runFunc = func(*cobra.Command, []string) error

// action makes a command's RunE. It sets up the log, and applies --timeout if the command has it.
func (a *app) action(body func(ctx context.Context, args []string) error) runFunc {
	return func(command *cobra.Command, args []string) error {
		level, err := zerolog.ParseLevel(a.logLevel)
		if err != nil {
			return blame.Usage("--log-level takes debug, info, warn or error")
		}
		zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00"
		a.log = zerolog.New(os.Stderr)
		if interactive() || command.Name() != "run" {
			a.log = zerolog.New(zerolog.ConsoleWriter{
				Out: os.Stderr, TimeFormat: time.TimeOnly, NoColor: !interactive(),
			})
		}
		a.log, a.started = a.log.Level(level).With().Timestamp().Logger(), true
		ctx := command.Context()
		if a.timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, a.timeout)
			defer cancel()
		}
		return body(ctx, args)
	}
}

// withPipeline is action for a command that needs the configuration and its servers.
func (a *app) withPipeline(body func(ctx context.Context, p *pipeline.Pipeline, args []string) error) runFunc {
	return a.action(func(ctx context.Context, args []string) error {
		cfg, err := config.Load(a.configPath)
		if err != nil {
			return err
		}
		p, err := pipeline.Open(cfg, a.log)
		if err != nil {
			return err
		}
		defer p.Close()
		return body(ctx, p, args)
	})
}

func interactive() bool { return term.IsTerminal(int(os.Stderr.Fd())) }

// parent makes a command that only holds others.
func parent(use, short string, children ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(*cobra.Command, []string) error {
		return blame.Usage(use + " needs a subcommand")
	}}
	command.AddCommand(children...)
	return command
}
