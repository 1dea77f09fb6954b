package main

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/ops"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/reshard"
	"github.com/shardstream/shardstream/internal/blame"
)

func (a *app) reshardCommand() *cobra.Command {
	command := parent("reshard", "Move tenants between shards while the application writes",
		a.prepareCommand(), a.adviseCommand(), a.planMoveCommand(), a.startMoveCommand(), a.moveStatusCommand(),
		a.actionCommand(reshard.SwitchReads, "Send the moving keys' reads to their new shards",
			"Reads have been switched."),
		a.actionCommand(reshard.SwitchWrites, "Hand the moving keys over, with a pause of milliseconds",
			"Writes have been switched. Next: finish, or rollback."),
		a.actionCommand(reshard.Rollback, "Hand the moving keys back, with all that was written since",
			"Reads and writes are back on the old shards. Next: switch-writes, or cancel."),
		a.actionCommand(reshard.Finish, "Delete the old copies, and close the move", "The move is finished."),
		a.actionCommand(reshard.Cancel, "Delete the new copies, and close the move", "The move is cancelled."),
		a.actionCommand(reshard.ConfirmMigration, "Say that the move's shards have had the same migrations",
			"The shards count as equally migrated."),
		a.pauseMoveCommand("pause", "Hold the copy and further cutovers", true),
		a.pauseMoveCommand("resume", "Go on after a pause", false),
		a.adoptCommand())
	command.Long = "The usual order is plan, start --wait, switch-writes, finish. `shardstream run` does the work."
	command.Example = "  shardstream reshard start --key 4920 --to s3 --wait\n" +
		"  shardstream reshard switch-writes\n  shardstream reshard finish"
	return command
}

const leaveUsage = "an uncaptured `table`, or a sequence, that is meant to stay behind (repeatable)"

// withMove gives a command the flags that describe a move, and a body that is handed that description.
func (a *app) withMove(
	command *cobra.Command, body func(context.Context, *pipeline.Pipeline, reshard.Request) error,
) *cobra.Command {
	var request reshard.Request
	var file string
	command.Args = cobra.NoArgs
	command.RunE = a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, _ []string) (err error) {
		if byKey := len(request.Keys) > 0; byKey != (request.To != "") || byKey == (file != "") {
			return blame.Usage("give --key and --to, or --placement")
		}
		if file != "" {
			if request.Spec, err = p.Config.LoadPlacement(file); err != nil {
				return err
			}
		}
		return body(ctx, p, request)
	})
	flags := command.Flags()
	flags.StringArrayVar(&request.Keys, "key", nil, "the shard `key` to move (repeatable)")
	flags.StringVar(&request.To, "to", "", "the `shard` that takes the keys, or the group that they are to cross to")
	flags.StringVar(&file, "placement", "", "a YAML `file` with the new placement")
	if command.Name() != "adopt" {
		flags.IntVar(&request.Buckets, "buckets", reshard.DefaultBuckets,
			"how many cutovers the keys between two shards are spread over")
		flags.StringArrayVar(&request.Leave, "leave", nil, leaveUsage)
	}
	return command
}

func (a *app) planMoveCommand() *cobra.Command {
	return a.withJSON(a.withMove(&cobra.Command{
		Use: "plan", Short: "Show which keys would move, and what blocks that",
		Example: "  shardstream reshard plan --key 4920 --to s3\n" +
			"  shardstream reshard plan --placement four-shards.yaml",
	}, func(ctx context.Context, p *pipeline.Pipeline, request reshard.Request) error {
		_, err := a.planMove(ctx, p, request)
		return err
	}))
}

func (a *app) startMoveCommand() *cobra.Command {
	var wait bool
	command := a.withMove(&cobra.Command{
		Use: "start", Short: "Copy the moving keys, keep the copy up to date, and verify it",
		Example: "  shardstream reshard start --key 4920 --to s3 --wait",
	}, func(ctx context.Context, p *pipeline.Pipeline, request reshard.Request) error {
		plan, err := a.planMove(ctx, p, request)
		if err != nil {
			return err
		}
		if !plan.MovesKeys() {
			return a.sayUnless(reshard.New(p).Record(ctx, plan),
				"The placement is recorded. There is no move to finish.")
		}
		id, err := reshard.New(p).Start(ctx, plan)
		if err != nil || !wait {
			return a.sayUnless(err, "The move has started. `shardstream reshard status` follows it.")
		}
		const verified = "The copy is verified, and is kept up to date. Next: switch-writes."
		return a.followMove(verified, func(update func(*reshard.Status)) error {
			return reshard.New(p).AwaitVerified(ctx, id, update)
		})
	})
	command.Flags().BoolVar(&wait, "wait", false, "return when the copy is verified")
	return a.withJSON(command)
}

func (a *app) adoptCommand() *cobra.Command {
	return a.withMove(&cobra.Command{
		Use: "adopt", Short: "Record a move that another tool has made",
		Long: "The tool copies and deletes under the skip signal. " +
			"Adopt fences the old shards, and has the new ones publish the rows.",
		Example: "  shardstream reshard adopt --key 4920 --to s3",
	}, func(ctx context.Context, p *pipeline.Pipeline, request reshard.Request) error {
		return a.followMove("The move is adopted.", func(update func(*reshard.Status)) error {
			return ops.Adopt(ctx, p, request, update)
		})
	})
}

// actionCommand makes a command that asks the move's coordinator for an action, and waits until that is done.
func (a *app) actionCommand(action reshard.Action, short, done string) *cobra.Command {
	request := reshard.Command{Action: action, Budget: reshard.DefaultBudget}
	command := &cobra.Command{
		Use: string(action), Short: short, Args: cobra.NoArgs, Example: "  shardstream reshard " + string(action),
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, _ []string) error {
			if request.Budget < time.Millisecond || request.Budget > 10*time.Second {
				return blame.Usage("--budget takes 1ms to 10s")
			}
			return a.followMove(done, func(update func(*reshard.Status)) error {
				return reshard.New(p).Send(ctx, request, update)
			})
		}),
	}
	flags := command.Flags()
	if action == reshard.SwitchWrites || action == reshard.Rollback || action == reshard.Finish {
		flags.StringArrayVar(&request.Leave, "leave", nil, leaveUsage)
	}
	if action == reshard.Finish || action == reshard.Cancel {
		flags.DurationVar(&request.Grace, "grace", reshard.DefaultGrace,
			"how long after the last switch the copies are kept for readers that are behind")
		return command
	}
	flags.DurationVar(&request.Timeout, "timeout", reshard.DefaultTimeout,
		"give up after this long without getting any further")
	if action == reshard.SwitchWrites || action == reshard.Rollback {
		flags.DurationVar(&request.Budget, "budget", request.Budget,
			"how long one cutover may hold up its keys' writers before it gives up and is tried again")
	}
	return command
}

func (a *app) pauseMoveCommand(use, short string, paused bool) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: cobra.NoArgs, Example: "  shardstream reshard " + use,
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, _ []string) error {
			return a.sayUnless(reshard.New(p).SetPaused(ctx, paused), "The move is "+use+"d.")
		}),
	}
}

func (a *app) moveStatusCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use: "status", Short: "Show the open move, or the last one", Args: cobra.NoArgs,
		Example: "  shardstream reshard status --json",
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, _ []string) error {
			move, err := reshard.New(p).Status(ctx)
			if err != nil {
				return err
			}
			return cmp.Or(show(a, move, printMoveStatus), failIf(move.Problem != ""))
		}),
	})
}

// followMove runs a wait that tells of the move's status as it goes, and prints a message if the wait succeeds.
func (a *app) followMove(success string, wait func(update func(*reshard.Status)) error) error {
	return a.follow(success, func(report pipeline.Reporter) error {
		return wait(func(move *reshard.Status) { report(describeMove(move)) })
	})
}
