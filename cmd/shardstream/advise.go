package main

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/advise"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
)

// movesShown is how many single keys the text lists. --json has all.
const movesShown = 20

// advised is the advice, with the way to carry it out.
type advised struct {
	*advise.Advice
	File     string   `json:"placement_file,omitempty"`
	Commands []string `json:"commands"`
}

func (a *app) adviseCommand() *cobra.Command {
	var options advise.Options
	var file string
	command := &cobra.Command{
		Use: "advise", Short: "Propose moves that even out the shards' sizes and writes", Args: cobra.NoArgs,
		Long: "Advise samples the shards and reads the topic's recent records. " +
			"It moves nothing, and prints the commands that would." +
			"\nIf they need a placement file, it writes " + advise.DefaultFile + ".",
		Example: "  shardstream reshard advise\n  shardstream reshard advise --by writes --window 1h --out next.yaml",
	}
	command.RunE = a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, _ []string) error {
		advice, err := advise.Advise(ctx, p, options)
		if err != nil {
			return err
		}
		if advice.Placement == nil {
			file = ""
		} else if file == "" && !advice.FitsCommands() {
			file = advise.DefaultFile
		}
		if file != "" {
			if err := advice.WriteFile(p.Config, file); err != nil {
				return fmt.Errorf("write the placement: %w: name another file with --out", err)
			}
		}
		program := []string{"shardstream"}
		if command.Flags().Changed("config") {
			program = append(program, "-c", a.configPath)
		}
		return show(a, advised{advice, file, advice.Commands(program, file)}, printAdvice)
	})
	flags := command.Flags()
	flags.StringVar(&options.By, "by", advise.ByBoth, "what to even out: size, writes or both")
	flags.DurationVar(&options.Window, "window", 15*time.Minute, "how far back writes are counted")
	flags.IntVar(&options.SampleMB, "sample", 64, "about how many `megabytes` of each shard are read")
	flags.IntVar(&options.MaxKeys, "max-keys", 100,
		"how many single keys may move in a group, before its ring, modulo or ranges are changed instead")
	flags.StringArrayVar(&options.Without, "without", nil, "a `shard` that neither gives nor takes keys (repeatable)")
	flags.StringToStringVar(&options.Join, "join", nil, "put a shard that is in no group into one, as `shard=group`")
	flags.StringVar(&file, "out", "", "write the advice as a placement `file`")
	return a.withJSON(command)
}

func printAdvice(out printer, a advised) {
	bytes := func(n int64) string { return humanize.Bytes(uint64(n)) }
	for _, group := range a.Groups {
		if group.Name != "" {
			out.line("Group %s", group.Name)
		}
		t := table{{"SHARD", "SIZE", "AFTER", "WRITES", "AFTER"}}
		for _, s := range a.Shards {
			if s.Group == group.Name {
				t = append(t, row{s.Name, bytes(s.Bytes.Before), bytes(s.Bytes.After), s.Writes.Before, s.Writes.After})
			}
		}
		out.table(t)
		size, writes := group.Imbalance.Size, group.Imbalance.Writes
		out.line("Imbalance of size: %.2f before, %.2f after.", size.Before, size.After)
		if a.WindowSeconds > 0 {
			out.line("Imbalance of writes in the last %v: %.2f before, %.2f after.",
				time.Duration(a.WindowSeconds)*time.Second, writes.Before, writes.After)
		}
		if group.RuleChanges {
			out.line("Single keys would not do, so the rule changes.")
		}
		out.line("")
	}
	if len(a.Moves) > 0 {
		t := table{{"KEY", "FROM", "TO", "SIZE", "WRITES"}}
		for _, m := range a.Moves[:min(movesShown, len(a.Moves))] {
			t = append(t, row{m.Key, m.From, m.To, bytes(m.Bytes), m.Writes})
		}
		out.table(t)
		if more := len(a.Moves) - movesShown; more > 0 {
			out.line("and %d more keys", more)
		}
		out.line("")
	}
	for _, note := range a.Notes {
		out.line("Note: %s", note)
	}
	if a.Placement == nil {
		out.line("No move is advised.")
		return
	}
	out.line("To move about %s, run:", bytes(a.MovedBytes))
	for _, command := range a.Commands {
		out.line("%s", command)
	}
}
