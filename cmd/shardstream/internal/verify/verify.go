// Package verify is `shardstream verify`. It waits for the targets to catch up, picks the tables and views to compare,
// hands them to the row-by-row comparison, repairs what differs if asked to, and sums all that up in a Verdict.
//
// Read verify.go first, then tables.go and repair.go.
package verify

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/verify/compare"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/schema"
)

// duplicatesShown is how many duplicate keys of a unique index are given as examples.
const duplicatesShown = 100

// Request is what to compare, and how.
type Request struct {
	pipeline.Selection
	RowsPerSecond int
	Repair        bool
}

// verifier is one call of Run.
type verifier struct {
	*pipeline.Pipeline
	Request
	report  pipeline.Reporter
	verdict *Verdict
}

// Run compares the selected targets with the shards, and the shards with each other.
// What goes wrong with one table or view is part of the verdict, and no error.
func Run(ctx context.Context, p *pipeline.Pipeline, request Request, report pipeline.Reporter) (_ *Verdict, err error) {
	started := time.Now()
	v := &verifier{Pipeline: p, Request: request, report: report, verdict: &Verdict{
		Differences: []Difference{}, Truncated: []string{}, Duplicates: []store.Duplicates{},
		Conflicts: []conflict.Finding{}, Unverified: []Remark{}, Notes: []Remark{},
	}}
	if v.Selection, err = p.ResolveNames(request.Selection); err != nil {
		return nil, err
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
	v.addDuplicates(ctx, compare.Names(c.Tables))
	v.verdict.sort()
	v.verdict.Seconds = time.Since(started).Round(time.Millisecond).Seconds()
	return v.verdict, ctx.Err()
}

// compareTwice compares the tables, and gives those that fail a second try: a migration or a rebuild may have replaced
// a table or a view while it was being read.
func (v *verifier) compareTwice(ctx context.Context) (*compare.Comparison, error) {
	first, err := v.compareOnce(ctx, v.Tables, len(v.Tables) > 0)
	if err != nil {
		return nil, err
	}
	var failed, compared []*compare.Table
	for _, t := range first.Tables {
		_, paused := errors.AsType[pipeline.Paused](t.Err)
		if t.Failed() && !paused && len(t.Findings) == 0 {
			failed = append(failed, t)
		} else {
			compared = append(compared, t)
		}
	}
	if len(failed) == 0 {
		return first, nil
	}
	second, err := v.compareOnce(ctx, compare.Names(failed), false)
	if err != nil {
		return nil, err
	}
	first.Catalogues.Update(second.Catalogues, second.Tables)
	first.Tables = slices.Concat(compared, second.Tables)
	return first, nil
}

// differences maps each difference that the comparison has found to its entry in the verdict.
type differences map[*compare.Difference]*Difference

// selectDifferences drops the differences of the shards that are not selected, and describes the others.
func (v *verifier) selectDifferences(c *compare.Comparison, placement *control.Placement) differences {
	found := differences{}
	for _, t := range c.Tables {
		for _, view := range t.Views {
			view.Differences = slices.DeleteFunc(view.Differences, func(d *compare.Difference) bool {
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

// shardOf names the shard that has a row, or would own it if it existed. It is empty if that could be any shard.
func (v *verifier) shardOf(t *compare.Table, d *compare.Difference, placement *control.Placement) string {
	local, parts := schema.SplitIdentity(d.Identity)
	if entry, _ := v.Config.Table(t.Name); d.Shard == "" && local == "" && entry.Keyed() {
		owner, _ := placement.ReadOwner(parts[0])
		return owner
	}
	return cmp.Or(d.Shard, local)
}

func (v *verifier) addOutcome(t *compare.Table) {
	verdict := v.verdict
	if t.Err != nil {
		verdict.Unverified = append(verdict.Unverified, Remark{Table: t.Name, Reason: t.Err.Error()})
	} else if slices.ContainsFunc(t.Views, func(view *compare.View) bool { return view.Err == nil }) {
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
	selected := func(table string) bool { return slices.Contains(tables, table) }
	for _, target := range v.StoresNamed(v.Target) {
		found, err := target.Duplicates(ctx, duplicatesShown)
		if err != nil {
			v.verdict.Unverified = append(v.verdict.Unverified,
				Remark{Target: target.Name(), Reason: "look for duplicates in its unique indexes: " + err.Error()})
		}
		for _, d := range found {
			if slices.ContainsFunc(v.Config.GSI.Indexes[d.Index].Tables(), selected) {
				v.verdict.Duplicates = append(v.verdict.Duplicates, d)
			}
		}
	}
}
