package main

import (
	"cmp"
	"context"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/verify"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/lists"
)

// shownDifferences keeps the table readable. --json has them all.
const shownDifferences = 100

func (a *app) verifyCommand() *cobra.Command {
	var request verify.Request
	command := a.withJSON(&cobra.Command{
		Use: "verify", Short: "Compare the targets with the shards, row by row", Args: cobra.NoArgs,
		Long: "Verify is safe under live writes, and needs `shardstream run` to be running.\n" +
			"It exits with 1 if a row is missing, extra or changed, unless --repair has mended it. " +
			"It also does if shards\n" +
			"conflict over a row, if a unique index has duplicates, or if a table could not be compared.",
		Example: "  shardstream verify\n  shardstream verify --table orders --target search --repair",
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, _ []string) error {
			request.Selection = a.selection
			var verdict *verify.Verdict
			err := withProgress(func(report pipeline.Reporter) (err error) {
				verdict, err = verify.Run(ctx, p, request, report)
				return err
			})
			if err != nil {
				return err
			}
			return cmp.Or(show(a, verdict, printVerdict), failIf(!verdict.OK()))
		}),
	})
	command.Flags().BoolVar(&request.Repair, "repair", false, "mend what differs, by a backfill of those shard keys")
	command.Flags().IntVar(&request.RowsPerSecond, "rate", 250_000,
		"the most `rows` a second to read from each shard and target; 0 for no cap")
	return a.withSelection(a.withTimeout("give up", command))
}

func printVerdict(out printer, verdict *verify.Verdict) {
	all := verdict.Differences
	if len(all) > 0 {
		t := table{{"ROW IS", "TARGET", "IN", "SHARD", "KEY", "REPAIRED"}}
		for _, d := range all[:min(len(all), shownDifferences)] {
			t = append(t, row{d.Kind, d.Target, d.View, d.Shard, d.Key, d.Repaired})
		}
		out.table(t)
	}
	repaired := lists.Filter(all, func(d verify.Difference) bool { return d.Repaired })
	out.line("Compared %s rows in %.1f s: %s differences, %s repaired.",
		humanize.Comma(verdict.Rows), verdict.Seconds,
		humanize.Comma(int64(len(all))), humanize.Comma(int64(len(repaired))))
	for _, view := range verdict.Truncated {
		out.line("%s has more differences than were counted. --repair backfills its whole table; "+
			"then verify again.", view)
	}
	for _, d := range verdict.Duplicates {
		out.line("Unique index %s has %d keys that several rows share. Change all but one row of each:",
			d.Index, d.Keys)
		for _, sharers := range d.Examples {
			out.line("  %s", lists.Join(sharers, "  ", func(sharer store.DuplicateRow) string {
				return sharer.Name() + " on " + sharer.Shard
			}))
		}
	}
	for _, f := range verdict.Conflicts {
		out.line("Conflict: %s.", f.String())
	}
	printRemarks(out, "Not verified", verdict.Unverified)
	printRemarks(out, "Note", verdict.Notes)
	if verdict.Busy > 0 {
		out.line("%d rows changed too often to be compared.", verdict.Busy)
	}
}

func printRemarks(out printer, heading string, remarks []verify.Remark) {
	for _, r := range remarks {
		var subject []string
		if r.Table != "" {
			subject = append(subject, "table "+r.Table)
		}
		if r.Target != "" {
			subject = append(subject, r.Target)
		}
		out.line("%s: %s: %s", heading, strings.Join(subject, ", "), r.Reason)
	}
}
