package audit

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/verify/compare"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
)

// Report is what the audit knows of one view. It holds no value of any row.
type Report struct {
	Target string `json:"target"`
	View   string `json:"view"`
	Table  string `json:"table"`
	// EqualAt is the start of the last pass that found no difference, or nil.
	EqualAt *time.Time `json:"equal_at"`
	// Passes counts those that have ended. Percent is about how far the present one has got, and 0 between two.
	Passes  int     `json:"passes"`
	Percent float64 `json:"percent"`
	// Mended counts the rows that were read again because they differed.
	Mended   int64      `json:"mended"`
	MendedAt *time.Time `json:"mended_at"`
	// Skipped is why the view is not being compared at present.
	Skipped string `json:"skipped"`
	// FailingSince is set while the comparison itself keeps failing. Skipped is then its last error.
	FailingSince *time.Time `json:"failing_since"`
	// Problem tells of differences that a guard has left to an operator, and ends in the fix.
	Problem string `json:"problem"`
}

// progress is the rest of a view's state.
type progress struct {
	// Pass is nil between two passes.
	Pass *pass `json:"pass,omitempty"`
	// Last is what the last complete pass found.
	Last tally `json:"last"`
	// Turned is when the view's last turn began, or its last pass ended, or it was first seen. Spent is the longest
	// that one of the views in that turn kept its target busy.
	Turned time.Time     `json:"turned"`
	Spent  time.Duration `json:"spent"`
}

// pass is one walk over a whole view.
type pass struct {
	Started time.Time      `json:"started"`
	Cursor  compare.Cursor `json:"cursor"`
	tally
}

// key names a view among those of all targets.
type key struct{ target, view string }

// record is a row of the table audits.
type record struct {
	Target, ViewID string
	Report         Report
	Progress       progress
}

// Reports reads the audit's knowledge of each view that it has seen.
func Reports(ctx context.Context, db *control.DB) ([]Report, error) {
	reports, err := pg.Column[Report](ctx, db.Schema.On(db.Pool),
		`SELECT report FROM {schema}.audits ORDER BY target, report ->> 'view'`)
	return reports, pg.IgnoreMissing(err)
}

// load reads all records. It adds their table if an earlier release set the control database up, or made its backup.
func (a *auditor) load(ctx context.Context) (map[key]record, error) {
	var all []record
	err := a.lease.Use(func(ctx context.Context, db pg.Querier) (err error) {
		all, err = pg.All[record](ctx, a.Control.Schema.On(db),
			`SELECT target, view_id, report, progress FROM {schema}.audits`)
		return err
	})
	if pg.Missing(err) {
		err = a.Control.Migrate(ctx)
	}
	records := map[key]record{}
	for _, r := range all {
		records[key{r.Target, r.ViewID}] = r
	}
	return records, err
}

// save stores the views whose records have changed.
func (a *auditor) save(views []*view) error {
	for _, v := range views {
		encoded := v.encode()
		if encoded == v.stored {
			continue
		}
		err := a.lease.Exec(a.Control.Schema.SQL(`
			INSERT INTO {schema}.audits VALUES ($1, $2, $3, $4)
			ON CONFLICT (target, view_id) DO UPDATE SET report = excluded.report, progress = excluded.progress`),
			v.Target, v.ViewID, v.Report, v.Progress)
		if err != nil {
			return err
		}
		v.stored = encoded
	}
	return nil
}

func (a *auditor) forget(k key) error {
	return a.lease.Exec(a.Control.Schema.SQL(`DELETE FROM {schema}.audits WHERE (target, view_id) = ($1, $2)`),
		k.target, k.view)
}

func (r record) encode() string {
	encoded, _ := json.Marshal(r) // its times are the clock's, and its fractions finite
	return string(encoded)
}

// percent counts the shards' rows as the first half of a pass, and the view's own as the second.
func (p *pass) percent() float64 {
	return 50*p.Cursor.ShardsRead() + 50*min(1, float64(p.Cursor.Paged)/float64(cmp.Or(p.Rows, 1)))
}
