package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/shardstream/shardstream/internal/reshard"
)

// printMovePlan fails if the plan is blocked.
func (a *app) printMovePlan(plan *reshard.Plan) (err error) {
	switch {
	case a.json:
		err = printJSON(plan)
	case len(plan.Flows) > 0:
		t := newTable("FROM", "TO", "ROWS (ABOUT)", "KEYS", "SUCH AS")
		for _, flow := range plan.Flows {
			t.row(flow.From, flow.To, flow.Rows, flow.Keys, strings.Join(flow.Examples, " "))
		}
		err = t.end()
	case len(plan.Problems) == 0:
		fmt.Println("No row of the moving keys was found.")
	}
	for _, warning := range plan.Warnings {
		fmt.Fprintln(os.Stderr, "Warning:", printable(warning))
	}
	return cmp.Or(err, plan.Err())
}

// printMoveStatus fails if the move needs an operator.
func (a *app) printMoveStatus(status *reshard.Status) (err error) {
	switch {
	case a.json:
		err = printJSON(status)
	case status.Move == 0:
		fmt.Printf("No move has been made. The placement is at epoch %d.\n", status.Epoch)
	default:
		doing, _ := describeMove(status)
		fmt.Printf("Move %d, at epoch %d: %s\n", status.Move, status.Epoch, printable(doing))
		if status.Open {
			fmt.Printf("Of %d units, %d are read and %d written on their new shard.\n", status.Units, status.Reads, status.Writes)
		}
		if status.Cutovers > 0 {
			fmt.Printf("The longest of %d cutovers held writers for %.1f ms.\n", status.Cutovers, status.LongestPause)
		}
		for _, c := range status.Copies {
			fmt.Println(printable(fmt.Sprintf("Copying %s from %s: %d rows, %.0f%%. %s", c.Table, c.Shard, c.Rows, 100*c.Done, c.Error)))
		}
	}
	if err == nil && status.Problem != "" {
		return errReported
	}
	return err
}

func describeMove(status *reshard.Status) (doing string, done float64) {
	doing, done = string(status.Phase), float64(status.Writes)/float64(max(1, status.Units))
	if len(status.Copies) > 0 {
		done = status.Copies[0].Done
	}
	if status.Open && status.Paused {
		doing += ", paused"
	}
	if status.Open && !status.Coordinated {
		return doing + "; no process has the reshard role", done
	}
	if detail := cmp.Or(status.Problem, status.Waiting); detail != "" {
		doing += "; " + detail
	}
	return doing, done
}
