package pipeline_test

import (
	"context"
	"encoding/json"
	"hash/crc32"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

// toy is a complete target, and the one to copy when you write another. It keeps each row as a JSON document in a map.
// Its mutex stands in for a transaction, so rows and checkpoints are stored together.
type toy struct {
	managed.Defaults
	projections managed.Bindings[*schema.Projection]

	mu          sync.Mutex
	prepared    bool
	views       map[string]sink.View
	documents   map[string]map[string]document // by view ID and identity
	checkpoints map[int]sink.Checkpoint
}

// document is a row with the four fields that sweeps select by.
type document struct {
	json, source, key string
	partition         int
	version           int64
}

// toys stands in for a server: the same pipeline's name gives the same data.
var toys sync.Map

var toyKind = managed.Kind{Name: "toy", Open: func(cfg *config.Config, _ source.Shards) ([]managed.Target, error) {
	opened, _ := toys.LoadOrStore(cfg.Name, &toy{})
	return []managed.Target{opened.(*toy)}, nil
}}

func (*toy) Name() string    { return toyKind.Name }
func (*toy) Pace() sink.Pace { return sink.Pace{MaxBytes: 1 << 20} }
func (*toy) Close()          {}

func (*toy) Wanted(table string) (views []string, exact bool)          { return []string{table}, false }
func (*toy) Define(context.Context, *sink.View, []*schema.Table) error { return nil }
func (*toy) Follow(context.Context, sink.View, *schema.Table) error    { return nil }

func (t *toy) lock() (unlock func()) {
	t.mu.Lock()
	return t.mu.Unlock
}

func (t *toy) Views(context.Context) ([]sink.View, error) {
	defer t.lock()()
	return slices.Collect(maps.Values(t.views)), nil
}

func (t *toy) Checkpoints(context.Context) ([]sink.Checkpoint, error) {
	defer t.lock()()
	return slices.Collect(maps.Values(t.checkpoints)), nil
}

// encode gives a row's document, or false if the view has no entry for it.
func (t *toy) encode(view sink.View, table *schema.Table, row schema.Row) (string, bool) {
	p, _ := t.projections.Get(view, table, func() (*schema.Projection, error) {
		p, _ := table.Project(view.Columns, nil)
		return p, nil
	})
	if !p.Holds(row) {
		return "", false
	}
	members := map[string]json.RawMessage{}
	for _, i := range p.Columns {
		if row[i] != nil {
			members[table.Columns[i].Name] = row[i]
		}
	}
	encoded, _ := json.Marshal(members) // the values of a Row are JSON
	return string(encoded), true
}

func (t *toy) Apply(_ context.Context, batch *sink.Batch) error {
	defer t.lock()()
	if err := managed.CheckRevisions(slices.Collect(maps.Values(t.checkpoints)), batch.Checkpoints); err != nil {
		return err
	}
	for _, work := range batch.Work {
		documents := t.documents[work.View.ID()]
		for _, c := range managed.LastChanges(work.Changes) {
			identity := string(c.Table.AppendIdentity(nil, c.Row()))
			if encoded, held := t.encode(work.View, c.Table, c.After); held {
				documents[identity] = document{encoded, c.Source, string(c.Key), c.Partition, c.Version}
			} else {
				delete(documents, identity)
			}
		}
		for _, sweep := range work.Sweeps {
			maps.DeleteFunc(documents, func(_ string, d document) bool {
				return sweep.Removes(d.source, d.key, d.partition, d.version)
			})
		}
	}
	for _, c := range batch.Checkpoints {
		t.checkpoints[c.Partition] = c
	}
	return nil
}

func (t *toy) step(text string, run func()) []managed.Step {
	return []managed.Step{{Text: text, Run: func(context.Context) error {
		defer t.lock()()
		run()
		return nil
	}}}
}

func (t *toy) Prepare(context.Context) ([]managed.Step, error) {
	defer t.lock()()
	if t.prepared {
		return nil, nil
	}
	return t.step("make the maps", func() {
		t.prepared, t.views = true, map[string]sink.View{}
		t.documents, t.checkpoints = map[string]map[string]document{}, map[int]sink.Checkpoint{}
	}), nil
}

func (t *toy) Destroy() []managed.Step { return t.step("forget all", func() { t.prepared = false }) }

func (t *toy) Create(view sink.View, _ []*schema.Table) ([]managed.Step, error) {
	create := t.step("create "+view.ID(), func() { t.documents[view.ID()] = map[string]document{} })
	return append(create, t.Update(view)...), nil
}

func (t *toy) Update(view sink.View) []managed.Step {
	return t.step("record "+view.ID(), func() { t.views[view.ID()] = view })
}

func (t *toy) Drop(view sink.View) []managed.Step {
	return t.step("drop "+view.ID(), func() {
		delete(t.views, view.ID())
		delete(t.documents, view.ID())
	})
}

func (t *toy) read(view sink.View) map[string]document {
	defer t.lock()()
	return maps.Clone(t.documents[view.ID()])
}

func (t *toy) Audit(_ context.Context, view sink.View, _ []*schema.Table) (managed.Auditor, error) {
	return toyAuditor{t, view}, nil
}

type toyAuditor struct {
	*toy
	view sink.View
}

func toyItem(identity, encoded string) managed.Item {
	return managed.Item{Identity: identity, Digest: uint64(crc32.ChecksumIEEE([]byte(encoded)))}
}

func (a toyAuditor) Expect(table *schema.Table, row schema.Row) (managed.Item, bool) {
	encoded, held := a.encode(a.view, table, row)
	return toyItem(string(table.AppendIdentity(nil, row)), encoded), held
}

func (a toyAuditor) Scan(_ context.Context, visit func(managed.Item) error) error {
	for identity, d := range a.read(a.view) {
		if err := visit(toyItem(identity, d.json)); err != nil {
			return err
		}
	}
	return nil
}

func (a toyAuditor) Fetch(_ context.Context, items []managed.Item) (found []managed.Item, _ error) {
	defer a.lock()()
	for _, item := range items {
		if d, held := a.documents[a.view.ID()][item.Identity]; held {
			found = append(found, toyItem(item.Identity, d.json))
		}
	}
	return found, nil
}

func (a toyAuditor) Evict(_ context.Context, items []managed.Item) error {
	defer a.lock()()
	for _, item := range items {
		delete(a.documents[a.view.ID()], item.Identity)
	}
	return nil
}

func TestToyTargetKeepsTheContract(t *testing.T) {
	open := func(t *testing.T, name string) managed.Target {
		targets, err := toyKind.Open(sinktest.Config(name), nil)
		require.NoError(t, err)
		return targets[0]
	}
	subject := sinktest.Subject{Fences: true, Open: open}
	subject.Read = func(t *testing.T, name string) (rows []sinktest.Row) {
		target := open(t, name).(*toy)
		views, _ := target.Views(t.Context())
		for _, view := range slices.DeleteFunc(views, func(view sink.View) bool { return !view.Serving }) {
			for _, d := range target.read(view) {
				rows = append(rows, sinktest.ParseRow(t, []byte(d.json), d.source))
			}
		}
		return rows
	}
	sinktest.Run(t, subject)
	sinktest.RunShapes(t, subject)
}
