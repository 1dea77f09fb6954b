package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/gsi/lookup"
	"github.com/shardstream/shardstream/internal/blame"
)

func (a *app) lookupCommand() *cobra.Command {
	var query lookup.Query
	command := a.withJSON(&cobra.Command{
		Use: "lookup INDEX KEY...", Short: "Look one key up in an index", Args: cobra.MinimumNArgs(2),
		Long: "Lookup reads the index store directly. Give one KEY for each column of a composite index.",
		Example: "  shardstream lookup orders_by_email ann@example.com --rows\n" +
			"  shardstream lookup recent_orders ann@example.com --order desc --gte 2030-01-01 --limit 20",
		RunE: a.withPipeline(func(ctx context.Context, p *pipeline.Pipeline, args []string) error {
			query.Index, query.Keys, query.MaxStaleness = args[0], [][]string{args[1:]}, p.Config.API.MaxStaleness
			finder := p.Finder(p.Placement(ctx))
			ctx, cancel := context.WithTimeout(ctx, lookup.DefaultTimeout)
			defer cancel()
			answer, err := finder.Find(ctx, query)
			if _, bad := errors.AsType[lookup.BadQuery](err); bad {
				return blame.Usage(err.Error())
			}
			if errors.Is(err, lookup.ErrNoIndex) {
				return blame.Usagef("there is no index %q; there are %q", query.Index, p.Config.IndexNames())
			}
			if err != nil {
				return err
			}
			return a.printAnswer(answer)
		}),
	})
	command.Flags().IntVar(&query.Limit, "limit", lookup.DefaultLimit, "the most matches to print")
	command.Flags().StringVar(&query.Cursor, "cursor", "", "go on from an earlier page")
	command.Flags().BoolVar(&query.Rows, "rows", false, "also read each row from its shard")
	command.Flags().StringVar(&query.Order, "order", "", "for an ordered index, asc or desc")
	for name, bound := range map[string]struct {
		value **string
		means string
	}{
		"gt": {&query.Range.Gt, "is above"}, "gte": {&query.Range.Gte, "is at least"},
		"lt": {&query.Range.Lt, "is below"}, "lte": {&query.Range.Lte, "is at most"},
		"prefix": {&query.Range.Prefix, "starts with"},
	} {
		usage := "only rows whose first order_by column " + bound.means + " this `value`"
		command.Flags().Func(name, usage, func(value string) error {
			*bound.value = &value
			return nil
		})
	}
	return command
}

func (a *app) printAnswer(answer *lookup.Answer) (err error) {
	result := &answer.Results[0]
	for _, lag := range result.Lagging {
		fmt.Fprintf(os.Stderr, "The index is incomplete: %s (shard %s). %s\n", lag.Reason, lag.Shard, lag.Detail)
	}
	switch {
	case a.json:
		err = printJSON(json.RawMessage(answer.AppendSingle(nil)))
	case len(result.Matches) > 0:
		err = printMatches(result)
	case !result.Unknown():
		fmt.Println("No match.")
	}
	if err == nil && result.Unknown() {
		return errors.New("no match so far, but the index cannot tell that there is none; see `shardstream status`")
	}
	return err
}

func printMatches(result *lookup.Result) error {
	t := table{{"SHARD", "SHARD KEY", "KEY", "VALUES"}}
	for _, match := range result.Matches {
		var shown struct{ Key, Include, Row json.RawMessage }
		if err := json.Unmarshal(match.AppendJSON(nil), &shown); err != nil {
			return err
		}
		if shown.Row == nil {
			shown.Row = shown.Include
		}
		shardKey := "(none)"
		if match.HasShardKey() {
			shardKey = match.ShardKey
		}
		t = append(t, row{match.Shard, shardKey, strings.TrimSpace(match.Table + " " + string(shown.Key)),
			string(shown.Row)})
	}
	err := printText(t, printer.table)
	if result.Next != "" {
		fmt.Fprintln(os.Stderr, "There are more: --cursor", result.Next)
	}
	return err
}
