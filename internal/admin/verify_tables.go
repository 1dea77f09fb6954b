package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/verify"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

// stuckTimeout is how long verify waits for a table whose load keeps failing. Capture tries again every 3 s.
const stuckTimeout = 5 * time.Second

// compare covers some tables, or all if it is given none. With asked, each must be one that can be selected.
func (v *verifier) compare(ctx context.Context, names []string, asked bool) (*verify.Comparison, error) {
	// Views must have followed their tables' shapes before they are opened, and a pattern's new tables have views.
	paused, err := v.await(ctx, names)
	if err != nil {
		return nil, err
	}
	c := &verify.Comparison{
		Config: v.Config, Kafka: v.Kafka, RowsPerSecond: v.RowsPerSecond, Progress: v.Progress,
		Placement: v.enforcedPlacement, CatchUp: v.catchUp, AwaitReplica: v.awaitReplica,
	}
	if c.Catalogues, err = verify.Describe(ctx, v.Config, v.Shards, names); err != nil {
		return nil, err
	}
	views, err := v.servingViews(ctx)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		names = slices.AppendSeq(v.Config.NamedTables(), maps.Keys(views))
		for _, catalogue := range c.Catalogues {
			names = slices.AppendSeq(names, maps.Keys(catalogue))
		}
		names = slices.DeleteFunc(names, func(name string) bool {
			_, captured := v.Config.Table(name)
			return !captured
		})
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		t := v.newTable(name, views[name])
		included, err := v.include(t, c.Catalogues, asked)
		if err != nil {
			return nil, err
		}
		if included {
			c.Tables = append(c.Tables, t)
		}
	}
	if err := v.narrowToKeys(ctx, c, asked); err != nil {
		return nil, err
	}
	paused.fail(c.Tables)
	return c, verify.Compare(ctx, c)
}

func (v *verifier) await(ctx context.Context, tables []string) (Paused, error) {
	err := v.WaitFor(ctx, Awaited{Targets: v.targets, Tables: tables, Stuck: stuckTimeout}, v.Progress)
	if paused, only := errors.AsType[Paused](err); only {
		return paused, nil
	}
	return nil, err
}

func (v *verifier) catchUp(ctx context.Context, tables []*verify.Table) error {
	paused, err := v.await(ctx, verify.Names(tables))
	paused.fail(tables)
	return err
}

func (p Paused) fail(tables []*verify.Table) {
	for _, t := range tables {
		if reason := p[t.Name]; reason != "" {
			t.Err = Paused{t.Name: reason}
		}
	}
}

// enforcedPlacement asks the shards while a move is open, since they learn of a cutover before it is recorded.
func (p *Pipeline) enforcedPlacement(ctx context.Context) (*control.Placement, error) {
	recorded := p.Placement(ctx).Placement()
	if recorded.Move == nil {
		return recorded, nil
	}
	copies, err := control.AskShards(ctx, p.Shards)
	if err != nil {
		return nil, err
	}
	return control.Compile(copies.Correct(recorded))
}

// servingViews gives the selected targets' views by table.
func (v *verifier) servingViews(ctx context.Context) (map[string][]*verify.View, error) {
	byTable := map[string][]*verify.View{}
	for _, target := range v.targets {
		views, err := target.Views(ctx)
		if err != nil {
			return nil, blame.On(target.Name(), err)
		}
		for _, view := range views {
			open := func(ctx context.Context, shapes []*schema.Table) (managed.Auditor, error) {
				return target.Audit(ctx, view, shapes)
			}
			if view.Serving {
				compared := &verify.View{Target: target.Name(), Name: view.Name, Open: open}
				byTable[view.Table] = append(byTable[view.Table], compared)
			}
		}
	}
	return byTable, nil
}

func (v *verifier) newTable(name string, views []*verify.View) *verify.Table {
	t := &verify.Table{Name: name, Views: views}
	for _, shard := range v.shardList() {
		if shard.Captures(v.Config, name) {
			t.Shards = append(t.Shards, shard)
		} else {
			t.Copies = append(t.Copies, shard)
		}
	}
	return t
}

// include tells whether a table has anything to compare, and notes why if it has not.
func (v *verifier) include(t *verify.Table, catalogues verify.Catalogues, asked bool) (bool, error) {
	note := func(format string, args ...any) {
		remark := Remark{Table: t.Name, Reason: fmt.Sprintf(format, args...)}
		if !slices.Contains(v.verdict.Notes, remark) {
			v.verdict.Notes = append(v.verdict.Notes, remark)
		}
	}
	relations := catalogues.Relations(t)
	wanted := slices.DeleteFunc(slices.Clone(v.targets), func(m managed.Target) bool { return !managed.Keeps(m, t.Name) })
	taken := slices.ContainsFunc(relations, func(shape *source.Shape) bool { return !shape.LeftOut })
	switch absent := len(relations) == 0; {
	case v.Target != "" && len(wanted)+len(t.Views) == 0:
		return false, nil
	case absent && asked && !v.Config.Names(t.Name):
		return false, Usage(fmt.Sprintf("--table: no shard has a table %s", t.Name))
	case absent && v.Config.Names(t.Name):
		note("it does not exist, so it counts as empty: if it is gone for good, take it out of the file")
		return true, nil
	case absent:
		return true, nil
	case !taken && len(t.Views) == 0 && !asked && !v.Config.Names(t.Name):
		note("it is left out, because %s", relations[0].Problem)
		return false, nil
	}
	for _, target := range wanted {
		if !slices.ContainsFunc(t.Views, func(view *verify.View) bool { return view.Target == target.Name() }) {
			t.Views = append(t.Views, lackingView(target, t.Name))
		}
	}
	return true, nil
}

// lackingView stands for a view that the file asks for and the target does not have. It fails with the reason.
func lackingView(target managed.Target, table string) *verify.View {
	open := func(ctx context.Context, shapes []*schema.Table) (managed.Auditor, error) {
		if _, err := managed.Plan(ctx, target, map[string][]*schema.Table{table: shapes}); err != nil {
			return nil, err
		}
		return nil, errors.New("it does not have the table yet: run `shardstream setup`")
	}
	return &verify.View{Target: target.Name(), Name: table, Open: open}
}

// narrowToKeys gives each table the selected shard keys that it can have, and drops the tables that can have none.
// Tables differ in the types of their keys, so a key is refused only if it fits no table.
func (v *verifier) narrowToKeys(ctx context.Context, c *verify.Comparison, asked bool) error {
	if len(v.Keys) == 0 {
		return nil
	}
	var narrowed []*verify.Table
	var example *source.Shape
	unfit := slices.Clone(v.Keys)
	for _, t := range c.Tables {
		shard, shape := keyedRelation(t, c.Catalogues)
		if shape == nil && asked && len(c.Catalogues.Relations(t)) > 0 {
			return Usage(fmt.Sprintf("table %s is local, so it has no shard key for --key", t.Name))
		} else if shape == nil {
			continue
		}
		err := pg.InBatches(v.Keys, len(v.Keys), func(keys []string) error {
			printed, err := shard.PrintKeys(ctx, shape, keys)
			if err == nil {
				t.Keys = append(t.Keys, printed...)
				unfit = slices.DeleteFunc(unfit, func(key string) bool { return slices.Contains(keys, key) })
			}
			return err
		})
		if err != nil {
			return blame.On("shard "+shard.Name, err)
		}
		if len(t.Keys) > 0 {
			narrowed = append(narrowed, t)
		}
		if shape.Column(shape.ShardKey) != nil {
			example = shape
		}
	}
	c.Tables = narrowed
	if len(unfit) == 0 || example == nil {
		return nil
	}
	key := example.Column(example.ShardKey)
	return Usage(fmt.Sprintf("--key takes values of %s.%s, which is %s, and %q is none",
		example.Name, key.Name, key.Cast, unfit[0]))
}

// keyedRelation finds one of a table's relations whose rows have shard keys, or gives nil.
func keyedRelation(t *verify.Table, catalogues verify.Catalogues) (*source.Shard, *source.Shape) {
	for _, shard := range t.Shards {
		for _, shape := range catalogues[shard.Name][t.Name] {
			if shape.Keyed() {
				return shard, shape
			}
		}
	}
	return nil, nil
}
