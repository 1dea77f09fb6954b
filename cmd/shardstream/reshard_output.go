package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/ops"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/reshard"
)

// planMove plans a move and prints the plan. It fails if the plan is blocked.
func (a *app) planMove(ctx context.Context, p *pipeline.Pipeline, request reshard.Request) (*reshard.Plan, error) {
	plan, err := ops.PlanMove(ctx, p, request)
	if err != nil {
		return nil, err
	}
	err = show(a, plan, printFlows)
	for _, warning := range plan.Warnings {
		fmt.Fprintln(os.Stderr, "Warning:", printable(warning))
	}
	return plan, cmp.Or(err, plan.Err())
}

func printFlows(out printer, plan *reshard.Plan) {
	t := table{{"FROM", "TO", "ROWS (ABOUT)", "KEYS", "SUCH AS"}}
	for _, flow := range plan.Flows {
		t = append(t, row{flow.From, flow.To, flow.Rows, flow.Keys, strings.Join(flow.Examples, " ")})
	}
	switch {
	case len(plan.Flows) > 0:
		out.table(t)
	case !plan.MovesKeys():
		out.line("The groups change, and no key moves.")
	case len(plan.Problems) == 0:
		out.line("No row of the moving keys was found.")
	}
}

func printMoveStatus(out printer, move *reshard.Status) {
	if move.Move == 0 {
		out.line("No move has been made. The placement is at epoch %d.", move.Epoch)
		return
	}
	doing, done := describeMove(move)
	out.line("Move %d, at epoch %d: %s", move.Move, move.Epoch, doing)
	if move.IsCopying() {
		out.line("The copy and its verification are %.0f%% done.", 100*done)
	}
	if move.Open {
		out.line("Of %d units, %d are read and %d written on their new shard.", move.Units, move.Reads, move.Writes)
	}
	if move.Cutovers > 0 {
		out.line("The longest of %d cutovers held writers for %.1f ms.", move.Cutovers, move.LongestPause)
	}
	for _, c := range move.Copies {
		out.line("Copying %s from %s: %d rows, %.0f%%. %s", c.Table, c.Shard, c.Rows, 100*c.Done, c.Error)
	}
}

// describeMove says what a move is doing, and how much of that is done, from 0 to 1.
func describeMove(move *reshard.Status) (doing string, done float64) {
	doing, done = string(move.Phase), float64(move.Writes)/float64(max(1, move.Units))
	if progress := move.Progress; move.IsCopying() {
		done = progress.Done
		if progress.SecondsLeft > 0 {
			doing += fmt.Sprintf(", about %v left", time.Duration(progress.SecondsLeft)*time.Second)
		}
		if move.Phase == reshard.Copying && progress.Rows > 0 {
			doing += fmt.Sprintf(", %s of %s rows", humanize.Comma(progress.Copied), humanize.Comma(progress.Rows))
		}
	}
	if move.Open && move.Paused {
		doing += ", paused"
	}
	if move.Open && !move.Coordinated {
		return doing + "; no process has the reshard role", done
	}
	if detail := cmp.Or(move.Problem, move.Waiting); detail != "" {
		doing += "; " + detail
	}
	return doing, done
}
