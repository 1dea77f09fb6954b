package admin

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/shardstream/shardstream/gsi"
	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/verify"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

const verifyDuplicates = 100

// Verification is what to compare, and how.
type Verification struct {
	Selection
	RowsPerSecond int
	Repair        bool
	Progress      Progress
}

// Verdict is the outcome of Verify.
type Verdict struct {
	// Rows counts the shards' rows that were compared with a target.
	Rows        int64        `json:"rows"`
	Seconds     float64      `json:"seconds"`
	Differences []Difference `json:"differences"`
	// Truncated names the views that have more differences than are listed.
	Truncated []string `json:"truncated"`
	// Busy counts the rows that changed too often to be compared.
	Busy int `json:"busy_rows"`
	// Duplicates are keys of unique indexes that the shards themselves have twice, which no repair can mend.
	Duplicates []gsi.Duplicates `json:"duplicates"`
	// Conflicts are rows that the shards disagree about, which no repair can mend either.
	Conflicts []conflict.Finding `json:"conflicts"`
	// Unverified lists what could not be compared, or repaired.
	Unverified []Remark `json:"unverified"`
	// Notes are about the tables that have nothing to compare: those that no shard has, or that a pattern left out.
	Notes []Remark `json:"notes"`
}

// Difference is a row that a target has wrong.
type Difference struct {
	Kind   verify.Kind `json:"kind"`
	Target string      `json:"target"`
	View   string      `json:"view"`
	Table  string      `json:"table"`
	// Shard is empty for an extra row, unless its key or the placement says whose it would be.
	Shard string `json:"shard"`
	// Key is the row's identity.
	Key      string `json:"key"`
	Repaired bool   `json:"repaired"`
}

// Remark is about a table, or if Target is set, about its views in one target.
type Remark struct {
	Table  string `json:"table"`
	Target string `json:"target,omitempty"`
	Reason string `json:"reason"`
}

// Right tells whether all was compared, and nothing is left wrong.
func (v *Verdict) Right() bool {
	return len(v.Duplicates)+len(v.Conflicts)+len(v.Unverified) == 0 &&
		!slices.ContainsFunc(v.Differences, func(d Difference) bool { return !d.Repaired })
}

// verifier is one run of Verify.
type verifier struct {
	*Pipeline
	Verification
	targets []managed.Target
	verdict *Verdict
}

// Verify compares the selected targets with the shards, and the shards with each other.
// What goes wrong with one table or view is part of the verdict, and no error.
func (p *Pipeline) Verify(ctx context.Context, request Verification) (_ *Verdict, err error) {
	started := time.Now()
	v := &verifier{Pipeline: p, Verification: request, verdict: &Verdict{
		Differences: []Difference{}, Truncated: []string{}, Duplicates: []gsi.Duplicates{},
		Conflicts: []conflict.Finding{}, Unverified: []Remark{}, Notes: []Remark{},
	}}
	if v.Selection, err = p.resolveNames(request.Selection); err != nil {
		return nil, err
	}
	v.targets, _ = p.TargetsNamed(v.Target) // resolveNames has checked it
	var reporting sync.Mutex
	v.Progress = func(doing string, done float64) {
		reporting.Lock()
		defer reporting.Unlock()
		request.Progress(doing, done)
	}
	c, err := v.compareTwice(ctx)
	if err != nil {
		return nil, err
	}
	found := v.selectDifferences(c, p.Placement(ctx).Placement())
	if v.Repair {
		if err := v.repairDifferences(ctx, c, found); err != nil {
			return nil, err
		}
	}
	for _, difference := range found {
		v.verdict.Differences = append(v.verdict.Differences, *difference)
	}
	for _, t := range c.Tables {
		v.addOutcome(t)
	}
	v.addDuplicates(ctx, verify.Names(c.Tables))
	v.verdict.sort()
	v.verdict.Seconds = time.Since(started).Round(time.Millisecond).Seconds()
	return v.verdict, ctx.Err()
}

// compareTwice gives a table that has failed a second try. A migration or a rebuild may have replaced what was read.
func (v *verifier) compareTwice(ctx context.Context) (*verify.Comparison, error) {
	first, err := v.compare(ctx, v.Tables, len(v.Tables) > 0)
	if err != nil {
		return nil, err
	}
	var failed, compared []*verify.Table
	for _, t := range first.Tables {
		_, paused := errors.AsType[Paused](t.Err)
		if t.Failed() && !paused && len(t.Findings) == 0 {
			failed = append(failed, t)
		} else {
			compared = append(compared, t)
		}
	}
	if len(failed) == 0 {
		return first, nil
	}
	second, err := v.compare(ctx, verify.Names(failed), false)
	if err != nil {
		return nil, err
	}
	first.Catalogues.Update(second.Catalogues, second.Tables)
	first.Tables = slices.Concat(compared, second.Tables)
	return first, nil
}

// differences has what the verdict will say of each difference that a comparison has found.
type differences map[*verify.Difference]*Difference

// selectDifferences drops the differences of the shards that are not selected, and describes the others.
func (v *verifier) selectDifferences(c *verify.Comparison, placement *control.Placement) differences {
	found := differences{}
	for _, t := range c.Tables {
		for _, view := range t.Views {
			view.Differences = slices.DeleteFunc(view.Differences, func(d *verify.Difference) bool {
				shard := v.shardOf(t, d, placement)
				if v.Shards[shard] != nil && !slices.Contains(v.Selection.Shards, shard) {
					return true
				}
				found[d] = &Difference{
					Kind: d.Kind, Target: view.Target, View: view.Name, Table: t.Name, Shard: shard, Key: d.Identity,
				}
				return false
			})
		}
	}
	return found
}

// shardOf names the shard that has a row, or would. It is empty if any could.
func (v *verifier) shardOf(t *verify.Table, d *verify.Difference, placement *control.Placement) string {
	local, parts := schema.SplitIdentity(d.Identity)
	if entry, _ := v.Config.Table(t.Name); d.Shard == "" && local == "" && entry.Keyed() {
		owner, _ := placement.Owner(parts[0])
		return owner
	}
	return cmp.Or(d.Shard, local)
}

func (v *verifier) addOutcome(t *verify.Table) {
	verdict := v.verdict
	if t.Err != nil {
		verdict.Unverified = append(verdict.Unverified, Remark{Table: t.Name, Reason: t.Err.Error()})
	} else if slices.ContainsFunc(t.Views, func(view *verify.View) bool { return view.Err == nil }) {
		verdict.Rows += t.Rows
	}
	for _, view := range t.Views {
		verdict.Busy += view.Busy
		if view.Truncated {
			verdict.Truncated = append(verdict.Truncated, view.Target+" "+view.Name)
		}
		if view.Err != nil && t.Err == nil {
			verdict.Unverified = append(verdict.Unverified, Remark{t.Name, view.Target, view.Err.Error()})
		}
	}
	for _, f := range t.Findings {
		if slices.Contains(v.Selection.Shards, f.Shard) || slices.Contains(v.Selection.Shards, f.Other) {
			verdict.Conflicts = append(verdict.Conflicts, f)
		}
	}
}

func (v *verifier) addDuplicates(ctx context.Context, tables []string) {
	for _, store := range v.Stores {
		if !schema.Addresses(v.Target, store.Name()) {
			continue
		}
		found, err := store.Duplicates(ctx, verifyDuplicates)
		if err != nil {
			v.verdict.Unverified = append(v.verdict.Unverified,
				Remark{Target: store.Name(), Reason: "look for duplicates in its unique indexes: " + err.Error()})
		}
		for _, d := range found {
			if slices.Contains(tables, v.Config.GSI.Indexes[d.Index].Table) {
				v.verdict.Duplicates = append(v.verdict.Duplicates, d)
			}
		}
	}
}

func (v *Verdict) sort() {
	slices.SortFunc(v.Differences, func(a, b Difference) int {
		return cmp.Or(cmp.Compare(a.Target, b.Target), cmp.Compare(a.View, b.View), cmp.Compare(a.Key, b.Key))
	})
	slices.SortFunc(v.Conflicts, func(a, b conflict.Finding) int { return cmp.Compare(a.String(), b.String()) })
	for _, remarks := range [][]Remark{v.Unverified, v.Notes} {
		slices.SortStableFunc(remarks, func(a, b Remark) int { return cmp.Compare(a.Table, b.Table) })
	}
}
