package status

import (
	"context"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/audit"
	"github.com/shardstream/shardstream/internal/telemetry"
)

// auditPatience is how long the comparison of a view may keep failing before that is a problem.
const auditPatience = 15 * time.Minute

var (
	auditEqual = telemetry.NewReading("audit_equal_timestamp_seconds",
		"Start of the last pass of the audit that found the view equal to the shards, or 0.", "target", "view")
	auditMended = telemetry.NewReading("audit_mended_rows",
		"Rows of the view that the audit has mended so far.", "target", "view")
	auditProblem = telemetry.NewReading("audit_problem",
		"1 if the view has differences that the audit leaves to an operator, or cannot be compared.", "target", "view")
)

// Audit is what the continuous comparison of the targets with the shards has found.
type Audit struct {
	// RowsPerSecond is 0 if the audit is off. There are then no views.
	RowsPerSecond int `json:"rows_per_second"`
	// Mended is the sum over the views.
	Mended   int64          `json:"mended"`
	Views    []audit.Report `json:"views"`
	Problems []string       `json:"problems"`
}

func (p reader) auditStatus(ctx context.Context) Audit {
	status := Audit{RowsPerSecond: p.Config.Audit.RowsPerSecond, Views: []audit.Report{}, Problems: []string{}}
	if status.RowsPerSecond == 0 {
		return status
	}
	reports, _ := audit.Reports(ctx, p.Control) // the control database reports its own errors
	for _, view := range reports {
		if view.Problem == "" && view.FailingSince != nil && time.Since(*view.FailingSince) > auditPatience {
			view.Problem = "it cannot be compared with the shards: " + view.Skipped
		}
		if view.Problem != "" {
			status.Problems = append(status.Problems, fmt.Sprintf("%s in %s: %s", view.View, view.Target, view.Problem))
		}
		status.Views, status.Mended = append(status.Views, view), status.Mended+view.Mended
	}
	return status
}

func (a *Audit) report(report telemetry.Report) {
	// During a rebuild's swap, two generations of a view can have a report.
	reported := map[[2]string]bool{}
	for _, view := range a.Views {
		labels, equalAt := [2]string{view.Target, view.View}, 0.0
		if reported[labels] {
			continue
		}
		reported[labels] = true
		if view.EqualAt != nil {
			equalAt = float64(view.EqualAt.Unix())
		}
		report(auditEqual, equalAt, labels[:]...)
		report(auditMended, float64(view.Mended), labels[:]...)
		report(auditProblem, gauge(view.Problem != ""), labels[:]...)
	}
}
