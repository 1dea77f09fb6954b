package verify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/verify/compare"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

// stuckTimeout is how long verify waits for a table whose load keeps failing. Capture tries again every 3 s.
const stuckTimeout = 5 * time.Second

// compareOnce compares some tables, or all if it is given none. named is set if the user has named them: a table that
// cannot be selected is then a usage error, and is not just passed over.
func (v *verifier) compareOnce(ctx context.Context, names []string, named bool) (*compare.Comparison, error) {
	// Wait first, so that the views have their tables' current columns, and a pattern's new tables have views.
	paused, err := v.await(ctx, names)
	if err != nil {
		return nil, err
	}
	c := &compare.Comparison{
		Config: v.Config, Kafka: v.Kafka, RowsPerSecond: v.RowsPerSecond, Progress: v.report,
		Placement: v.enforcedPlacement, CatchUp: v.catchUp, AwaitReplica: v.AwaitReplica,
	}
	if c.Catalogues, err = compare.Describe(ctx, v.Config, v.Shards, names); err != nil {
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
		names = lists.Filter(names, v.Config.Captures)
	}
	for _, name := range lists.Union(names) {
		t := v.newTable(name, views[name])
		included, err := v.include(t, c.Catalogues, named)
		if err != nil {
			return nil, err
		}
		if included {
			c.Tables = append(c.Tables, t)
		}
	}
	if err := v.narrowToKeys(ctx, c, named); err != nil {
		return nil, err
	}
	failPaused(c.Tables, paused)
	return c, compare.Compare(ctx, c)
}

func (v *verifier) await(ctx context.Context, tables []string) (pipeline.Paused, error) {
	return v.WaitFor(ctx, pipeline.Awaited{Target: v.Target, Tables: tables, GiveUpAfter: stuckTimeout}, v.report)
}

func (v *verifier) catchUp(ctx context.Context, tables []*compare.Table) error {
	paused, err := v.await(ctx, compare.Names(tables))
	failPaused(tables, paused)
	return err
}

// failPaused marks the paused tables as ones that cannot be compared.
func failPaused(tables []*compare.Table, paused pipeline.Paused) {
	for _, t := range tables {
		if reason := paused[t.Name]; reason != "" {
			t.Err = pipeline.Paused{t.Name: reason}
		}
	}
}

// enforcedPlacement gives the placement that the shards' fences enforce. While a move is open it asks the shards, since
// they learn of a cutover before the control database does.
func (v *verifier) enforcedPlacement(ctx context.Context) (*control.Placement, error) {
	recorded := v.Placement(ctx).Placement()
	if recorded.Move == nil {
		return recorded, nil
	}
	ownerships, err := control.AskShards(ctx, v.Shards)
	if err != nil {
		return nil, err
	}
	return control.Compile(ownerships.Correct(recorded))
}

// servingViews gives the selected targets' views by table.
func (v *verifier) servingViews(ctx context.Context) (map[string][]*compare.View, error) {
	byTable := map[string][]*compare.View{}
	for _, target := range v.TargetsNamed(v.Target) {
		views, err := target.Views(ctx)
		if err != nil {
			return nil, blame.On(target.Name(), err)
		}
		for _, view := range views {
			if view.Serving {
				byTable[view.Table] = append(byTable[view.Table], &compare.View{
					Target: target.Name(), Name: view.Name,
					Open: func(ctx context.Context, shapes []*schema.Table) (managed.Auditor, error) {
						return managed.Audit(ctx, target, view, shapes, v.Config.MaskKey)
					},
				})
			}
		}
	}
	return byTable, nil
}

func (v *verifier) newTable(name string, views []*compare.View) *compare.Table {
	t := &compare.Table{Name: name, Views: views}
	for _, shard := range v.ShardList() {
		if shard.Captures(v.Config, name) {
			t.Shards = append(t.Shards, shard)
		} else {
			t.Copies = append(t.Copies, shard)
		}
	}
	return t
}

// include tells whether a table has anything to compare, and notes why if it has not.
func (v *verifier) include(t *compare.Table, catalogues compare.Catalogues, named bool) (bool, error) {
	note := func(format string, args ...any) {
		v.verdict.Notes = lists.AppendNew(v.verdict.Notes, Remark{Table: t.Name, Reason: fmt.Sprintf(format, args...)})
	}
	relations := catalogues.Relations(t)
	wanted := lists.Filter(v.TargetsNamed(v.Target), func(m managed.Target) bool { return managed.Keeps(m, t.Name) })
	captured := slices.ContainsFunc(relations, func(shape *source.Shape) bool { return !shape.LeftOut })
	switch absent := len(relations) == 0; {
	case v.Target != "" && len(wanted)+len(t.Views) == 0:
		return false, nil
	case absent && named && !v.Config.Names(t.Name):
		return false, blame.Usagef("--table: no shard has a table %s", t.Name)
	case absent && v.Config.Names(t.Name):
		note("it does not exist, so it counts as empty: if it is gone for good, take it out of the file")
		return true, nil
	case absent:
		return true, nil
	case !captured && len(t.Views) == 0 && !named && !v.Config.Names(t.Name):
		note("it is left out, because %s", relations[0].Problem)
		return false, nil
	}
	for _, target := range wanted {
		if !slices.ContainsFunc(t.Views, func(view *compare.View) bool { return view.Target == target.Name() }) {
			t.Views = append(t.Views, lackingView(target, t.Name))
		}
	}
	return true, nil
}

// lackingView stands for a view that the configuration asks for and the target does not have. Opening it fails with the
// reason, which then shows in the verdict.
func lackingView(target managed.Target, table string) *compare.View {
	open := func(ctx context.Context, shapes []*schema.Table) (managed.Auditor, error) {
		if _, err := managed.Plan(ctx, target, pipeline.Shapes{table: shapes}); err != nil {
			return nil, err
		}
		return nil, errors.New("it does not have the table yet: run `shardstream setup`")
	}
	return &compare.View{Target: target.Name(), Name: table, Open: open}
}

// narrowToKeys gives each table the selected shard keys that it can have, and drops the tables that can have none.
// Tables differ in the types of their keys, so a key is refused only if it fits no table.
func (v *verifier) narrowToKeys(ctx context.Context, c *compare.Comparison, named bool) error {
	if len(v.Keys) == 0 {
		return nil
	}
	var narrowed []*compare.Table
	var example *source.Shape
	unfit := slices.Clone(v.Keys)
	for _, t := range c.Tables {
		shard, shape := keyedRelation(t, c.Catalogues)
		if shape == nil && named && len(c.Catalogues.Relations(t)) > 0 {
			return blame.Usagef("table %s is local, so it has no shard key for --key", t.Name)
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
	return blame.Usagef("--key takes values of %s.%s, which is %s, and %q is none",
		example.Name, key.Name, key.Cast, unfit[0])
}

// keyedRelation finds one of a table's relations whose rows have shard keys, or gives nil.
func keyedRelation(t *compare.Table, catalogues compare.Catalogues) (*source.Shard, *source.Shape) {
	for _, shard := range t.Shards {
		for _, shape := range catalogues[shard.Name][t.Name] {
			if shape.Keyed() {
				return shard, shape
			}
		}
	}
	return nil, nil
}
