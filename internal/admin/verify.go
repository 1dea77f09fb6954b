package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/shardstream/shardstream/gsi"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/verify"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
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
	// Rows counts the shards' rows that were compared.
	Rows        int64        `json:"rows"`
	Seconds     float64      `json:"seconds"`
	Differences []Difference `json:"differences"`
	// Truncated names the views that have more differences than are listed.
	Truncated []string `json:"truncated"`
	// Busy counts the rows that changed too often to be compared.
	Busy int `json:"busy_rows"`
	// Duplicates are keys of unique indexes that the shards themselves have twice, which no repair can mend.
	Duplicates []gsi.Duplicates `json:"duplicates"`
}

// Difference is a row that a target has wrong.
type Difference struct {
	Kind   verify.Kind `json:"kind"`
	Target string      `json:"target"`
	View   string      `json:"view"`
	Table  string      `json:"table"`
	// Shard is empty for an extra row, unless the placement says whose it would be.
	Shard string `json:"shard"`
	// Key is the shard key, then the rest of the primary key, with ':' between them.
	Key      string `json:"key"`
	Repaired bool   `json:"repaired"`
}

// Right tells whether no difference is left.
func (v *Verdict) Right() bool {
	return len(v.Duplicates) == 0 && !slices.ContainsFunc(v.Differences, func(d Difference) bool { return !d.Repaired })
}

// Verify compares the selected targets with the shards, table by table.
func (p *Pipeline) Verify(ctx context.Context, v Verification) (_ *Verdict, err error) {
	started := time.Now()
	if v.Selection, err = p.Resolve(ctx, v.Selection); err != nil {
		return nil, err
	}
	var reporting sync.Mutex
	progress := v.Progress
	v.Progress = func(doing string, done float64) {
		reporting.Lock()
		defer reporting.Unlock()
		progress(doing, done)
	}
	verdict := &Verdict{Differences: []Difference{}, Truncated: []string{}, Duplicates: []gsi.Duplicates{}}
	for _, table := range v.Tables {
		if err := p.verifyTable(ctx, v, table, verdict); err != nil {
			return nil, err
		}
	}
	for _, store := range p.Stores {
		if !sink.Addresses(v.Target, store.Name()) {
			continue
		}
		found, err := store.Duplicates(ctx, verifyDuplicates)
		if err != nil {
			return nil, blame.On(store.Name(), err)
		}
		verdict.Duplicates = append(verdict.Duplicates,
			slices.DeleteFunc(found, func(d gsi.Duplicates) bool { return !slices.Contains(v.Tables, p.Config.GSI.Indexes[d.Index].Table) })...)
	}
	slices.SortFunc(verdict.Differences, func(a, b Difference) int {
		return cmp.Or(cmp.Compare(a.Target, b.Target), cmp.Compare(a.View, b.View), cmp.Compare(a.Key, b.Key))
	})
	verdict.Seconds = time.Since(started).Round(time.Millisecond).Seconds()
	return verdict, nil
}

func (p *Pipeline) verifyTable(ctx context.Context, v Verification, table string, verdict *Verdict) error {
	placement := p.Placement(ctx).Placement()
	c, err := p.comparison(ctx, v, table, placement)
	if err != nil || len(c.Views) == 0 {
		return err
	}
	if err := verify.Compare(ctx, c); err != nil {
		return err
	}
	if err := p.requireSamePlacement(ctx, c, placement); err != nil {
		return err
	}
	found := map[*verify.Difference]Difference{}
	for _, view := range c.Views {
		view.Differences = slices.DeleteFunc(view.Differences, func(d *verify.Difference) bool {
			shard := d.Shard
			if shard == "" && p.Config.Tables[table].ShardKey != "" {
				shard, _ = placement.Owner(schema.SplitKey(d.Identity)[0])
			}
			if shard != "" && !slices.Contains(v.Shards, shard) {
				return true
			}
			found[d] = Difference{Kind: d.Kind, Target: view.Target, View: view.Name, Table: table, Shard: shard, Key: d.Identity}
			return false
		})
		if verdict.Busy += view.Busy; view.Truncated {
			verdict.Truncated = append(verdict.Truncated, view.Target+" "+view.Name)
		}
	}
	if v.Repair {
		if err := p.repairDifferences(ctx, c, placement); err != nil {
			return err
		}
	}
	standing := map[*verify.Difference]bool{}
	for _, view := range c.Views {
		for _, d := range view.Differences {
			standing[d] = true
		}
	}
	for d, difference := range found {
		difference.Repaired = !standing[d]
		verdict.Differences = append(verdict.Differences, difference)
	}
	verdict.Rows += c.Rows.Load()
	return nil
}

// requireSamePlacement rejects differences that were found across a cutover, after which a moved tenant's rows seem extra.
func (p *Pipeline) requireSamePlacement(ctx context.Context, c *verify.Comparison, compared *control.Placement) error {
	if c.Counts == nil || !differs(c) {
		return nil
	}
	if now := p.Placement(ctx).Placement(); now.Epoch != compared.Epoch {
		return fmt.Errorf("the placement changed from epoch %d to %d while %s was compared: run `shardstream verify` again", compared.Epoch, now.Epoch, c.Table)
	}
	return nil
}

func differs(c *verify.Comparison) bool {
	return slices.ContainsFunc(c.Views, func(view *verify.View) bool { return len(view.Differences) > 0 })
}

func (p *Pipeline) comparison(ctx context.Context, v Verification, table string, placement *control.Placement) (_ *verify.Comparison, err error) {
	c := &verify.Comparison{Config: p.Config, Kafka: p.Kafka, Table: table, RowsPerSecond: v.RowsPerSecond, Progress: v.Progress}
	if p.Config.Tables[table].ShardKey != "" {
		c.Counts = placement.Owns
	}
	var shapes []*schema.Table
	for _, name := range source.Of(p.Config, table) {
		shape, err := p.Shards[name].CapturedShape(ctx, p.Config, table)
		if err != nil {
			return nil, blame.On("shard "+name, pg.NotSetUp(err))
		}
		captured, err := shape.Table()
		if err != nil {
			return nil, err
		}
		c.Shards, shapes = append(c.Shards, p.Shards[name]), append(shapes, captured)
	}
	if c.Keys, err = p.CanonicalKeys(ctx, c.Shards[0], table, v.Keys); err != nil {
		return nil, err
	}
	counts := func(view sink.View) bool { return view.Serving && view.Table == table }
	selected, _ := p.TargetsNamed(v.Target) // Resolve has checked it
	var targets []sink.Managed
	for _, target := range selected {
		views, err := target.Views(ctx)
		if err != nil {
			return nil, blame.On(target.Name(), err)
		}
		if slices.ContainsFunc(views, counts) {
			targets = append(targets, target)
		}
	}
	c.CatchUp = func(ctx context.Context) error {
		return p.WaitFor(ctx, Awaited{Targets: targets, Views: counts}, v.Progress)
	}
	// An auditor reads its view's layout once, so the view must have followed the shapes by then.
	if err := c.CatchUp(ctx); err != nil {
		return nil, err
	}
	for _, target := range targets {
		views, err := target.Views(ctx)
		for _, view := range slices.DeleteFunc(views, func(view sink.View) bool { return !counts(view) }) {
			auditor, failed := target.Audit(ctx, view, shapes)
			c.Views, err = append(c.Views, &verify.View{Target: target.Name(), Name: view.Name, Auditor: auditor}), errors.Join(err, failed)
		}
		if err != nil {
			return nil, blame.On(target.Name(), err)
		}
	}
	return c, nil
}
