package main

import (
	"cmp"
	"context"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/newshard"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/blame"
)

func (a *app) initShardCommand() *cobra.Command {
	var request newshard.Request
	command := &cobra.Command{
		Use: "init NEW --from OLD", Short: "Give an empty database the schema, shared rows and sequences of a shard",
		Args: cobra.ExactArgs(1),
		Long: "List the new shard in the configuration first. Init copies the schema with pg_dump, " +
			"loads the reference tables,\nand gives each sequence a range of its own, " +
			"which it takes from the other shards. It does all of that or nothing.",
		Example: "  shardstream shard init s2 --from s1\n  shardstream setup",
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, args []string) error {
			if request.From == "" {
				return blame.Usage("give --from the shard whose schema is to be copied")
			}
			request.New = args[0]
			var result *newshard.Result
			err := withProgress(func(report pipeline.Reporter) (err error) {
				result, err = newshard.Init(ctx, p, request, report)
				return err
			})
			if err != nil {
				return err
			}
			return show(a, result, func(out printer, result *newshard.Result) { printNewShard(out, request, result) })
		}),
	}
	command.Flags().StringVar(&request.From, "from", "", "the `shard` whose schema is copied")
	command.Flags().StringVar(&request.PgDump, "pg-dump", "pg_dump",
		"the `program`, which must be as new as the old shard's server")
	return a.withJSON(a.withTimeout("give up", command))
}

func printNewShard(out printer, request newshard.Request, result *newshard.Result) {
	if !result.Changed {
		out.line("Nothing was changed: %s already has the tables of %s, the shared rows, and its own sequence ranges.",
			request.New, request.From)
		return
	}
	loaded, ranges := table{{"LOADED", "FROM", "ROWS"}}, table{{"SEQUENCE", "FIRST", "LAST", "TAKEN FROM"}}
	for _, l := range result.Loaded {
		loaded = append(loaded, row{l.Table, l.From, humanize.Comma(l.Rows)})
	}
	for _, r := range result.Sequences {
		ranges = append(ranges, row{
			r.Sequence, humanize.Comma(r.First), humanize.Comma(r.Last), cmp.Or(strings.Join(r.Limited, ", "), "-"),
		})
	}
	for _, t := range []table{loaded, ranges} {
		if len(t) > 1 {
			out.table(t)
			out.line("")
		}
	}
	for _, note := range result.Notes {
		out.line("note     %s", note)
	}
	out.line("%s has the schema of %s, and no tenant yet. Next: shardstream setup", request.New, request.From)
}
