package rig

import (
	"fmt"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
)

// Audit is the audit's part of `status`.
type Audit struct {
	Mended   int64         `json:"mended"`
	Views    []AuditedView `json:"views"`
	Problems []string      `json:"problems"`
}

// AuditedView is what the audit knows of one view.
type AuditedView struct {
	Target  string     `json:"target"`
	View    string     `json:"view"`
	Table   string     `json:"table"`
	EqualAt *time.Time `json:"equal_at"`
	Passes  int        `json:"passes"`
	Percent float64    `json:"percent"`
	Mended  int64      `json:"mended"`
	Skipped string     `json:"skipped"`
	Problem string     `json:"problem"`
}

// EqualSince tells whether a pass that began after a time has found the view equal.
func (v AuditedView) EqualSince(t time.Time) bool { return v.EqualAt != nil && v.EqualAt.After(t) }

// Audit runs `status`, whether or not that finds problems.
func (r *Rig) Audit() Audit {
	r.T.Helper()
	return JSON[struct {
		Audit Audit `json:"audit"`
	}](r, "status").Audit
}

// AwaitAudit waits until the audit knows some views, and a condition holds for all of them.
func (r *Rig) AwaitAudit(what string, holds func(AuditedView) bool) (audit Audit) {
	r.T.Helper()
	reached := false
	defer func() {
		if !reached {
			r.T.Logf("the audit's last state: %+v", audit)
		}
	}()
	Until(r.T, fmt.Sprint("for each view of the audit, ", what), func() bool {
		audit = r.Audit()
		reached = len(audit.Views) > 0 && len(lists.Filter(audit.Views, holds)) == len(audit.Views)
		return reached
	})
	return audit
}
