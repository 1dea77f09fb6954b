package sink_test

import (
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

// memory is the simplest target that keeps the contract: versioned rows, with tombstones.
type memory struct {
	managed.Defaults
	fences bool
	// refuse, if set, says why a view cannot hold a shape.
	refuse func(sink.View, *schema.Table) error

	mu          sync.Mutex
	prepared    bool
	views       map[string]sink.View
	rows        map[string]map[string]stored
	checkpoints map[int]sink.Checkpoint
	// given counts the changes that Apply was given.
	given int
}

type stored struct {
	sinktest.Row
	source, key string
	partition   int
	version     int64
	deleted     bool
}

func newMemory(fences bool) *memory {
	return &memory{
		fences: fences, views: map[string]sink.View{}, rows: map[string]map[string]stored{},
		checkpoints: map[int]sink.Checkpoint{},
	}
}

func (m *memory) lock() (unlock func()) {
	m.mu.Lock()
	return m.mu.Unlock
}

func (*memory) Name() string    { return "memory.main" }
func (*memory) Pace() sink.Pace { return sink.Pace{MaxBytes: 1 << 20} }
func (*memory) Close()          {}

func (m *memory) Views(context.Context) ([]sink.View, error) {
	defer m.lock()()
	return slices.Collect(maps.Values(m.views)), nil
}

func (m *memory) Checkpoints(context.Context) ([]sink.Checkpoint, error) {
	defer m.lock()()
	return slices.Collect(maps.Values(m.checkpoints)), nil
}

func (m *memory) Follow(_ context.Context, view sink.View, table *schema.Table) error {
	if m.refuse == nil {
		return nil
	}
	return m.refuse(view, table)
}

func (m *memory) Apply(_ context.Context, batch *sink.Batch) error {
	defer m.lock()()
	stale := func(c sink.Checkpoint) bool { return c.Revision <= m.checkpoints[c.Partition].Revision }
	if m.fences && slices.ContainsFunc(batch.Checkpoints, stale) {
		return sink.ErrFenced
	}
	for _, work := range batch.Work {
		rows := m.rows[work.View.ID()]
		if rows == nil {
			return fmt.Errorf("no view %s", work.View.ID())
		}
		m.given += len(work.Changes)
		for _, c := range work.Changes {
			identity := string(c.Table.AppendIdentity(nil, c.Row()))
			old, known := rows[identity]
			row := stored{
				toRow(c.Table, c.Row()), c.Source, string(c.Key), c.Partition, c.Version, c.Op == schema.Delete,
			}
			unchanged := c.Op == schema.Update && !c.Reloading && slices.EqualFunc(c.Before, c.After, slices.Equal)
			if !unchanged && (!known || old.version < c.Version) {
				rows[identity] = row
			}
		}
		for _, s := range work.Sweeps {
			for identity, row := range rows {
				if s.Removes(row.source, row.key, row.partition, row.version) {
					row.deleted = true
					rows[identity] = row
				}
			}
		}
	}
	for _, c := range batch.Checkpoints {
		if !stale(c) {
			m.checkpoints[c.Partition] = c
		}
	}
	return nil
}

func toRow(table *schema.Table, row schema.Row) sinktest.Row {
	text := func(column string) string {
		if i := table.Index(column); i >= 0 {
			return string(table.Columns[i].Type.Text(row[i]))
		}
		return ""
	}
	merchant, _ := strconv.ParseInt(text("merchant_id"), 10, 64)
	order, _ := strconv.ParseInt(text("order_id"), 10, 64)
	return sinktest.Row{
		Merchant: merchant, Order: order, Email: text("email"), Note: text("note"), Coupon: text("coupon"),
	}
}

func (m *memory) live(view sink.View) map[string]sinktest.Row {
	defer m.lock()()
	rows := map[string]sinktest.Row{}
	for identity, row := range m.rows[view.ID()] {
		if !row.deleted {
			rows[identity] = row.Row
		}
	}
	return rows
}

func (m *memory) step(text string, run func()) []managed.Step {
	return []managed.Step{{Text: text, Run: func(context.Context) error {
		defer m.lock()()
		run()
		return nil
	}}}
}

func (m *memory) Prepare(context.Context) ([]managed.Step, error) {
	if m.prepared {
		return nil, nil
	}
	return m.step("prepare", func() { m.prepared = true }), nil
}

func (*memory) Wanted(table string) ([]string, bool) { return []string{table}, true }

func (*memory) Define(context.Context, *sink.View, []*schema.Table) error { return nil }

func (m *memory) Create(view sink.View, _ []*schema.Table) ([]managed.Step, error) {
	return m.step("create", func() { m.views[view.ID()], m.rows[view.ID()] = view, map[string]stored{} }), nil
}

func (m *memory) Update(view sink.View) []managed.Step {
	return m.step("update", func() { m.views[view.ID()] = view })
}

func (m *memory) Drop(view sink.View) []managed.Step {
	return m.step("drop", func() {
		delete(m.views, view.ID())
		delete(m.rows, view.ID())
	})
}

func (m *memory) Destroy() []managed.Step {
	return m.step("destroy", func() { m.prepared, m.checkpoints = false, map[int]sink.Checkpoint{} })
}

func (m *memory) Audit(_ context.Context, view sink.View, _ []*schema.Table) (managed.Auditor, error) {
	return memoryAuditor{m, view}, nil
}

type memoryAuditor struct {
	*memory
	view sink.View
}

func item(identity string, row sinktest.Row) managed.Item {
	return managed.Item{Identity: identity, Digest: uint64(crc32.ChecksumIEEE(fmt.Appendf(nil, "%#v", row)))}
}

func (memoryAuditor) Expect(table *schema.Table, row schema.Row) (managed.Item, bool) {
	return item(string(table.AppendIdentity(nil, row)), toRow(table, row)), true
}

func (a memoryAuditor) Scan(_ context.Context, visit func(managed.Item) error) error {
	for identity, row := range a.live(a.view) {
		if err := visit(item(identity, row)); err != nil {
			return err
		}
	}
	return nil
}

func (a memoryAuditor) Fetch(_ context.Context, places []managed.Item) (items []managed.Item, _ error) {
	rows := a.live(a.view)
	for _, place := range places {
		if row, held := rows[place.Identity]; held {
			items = append(items, item(place.Identity, row))
		}
	}
	return items, nil
}

func (a memoryAuditor) Evict(_ context.Context, items []managed.Item) error {
	defer a.lock()()
	for _, item := range items {
		delete(a.rows[a.view.ID()], item.Identity)
	}
	return nil
}

func TestTargetInMemoryKeepsTheContract(t *testing.T) {
	for name, fences := range map[string]bool{"by fencing": true, "by versions": false} {
		t.Run(name, func(t *testing.T) {
			var stores sync.Map
			open := func(name string) *memory {
				store, _ := stores.LoadOrStore(name, newMemory(fences))
				return store.(*memory)
			}
			sinktest.Run(t, sinktest.Subject{
				Fences: fences,
				Open:   func(_ *testing.T, name string) managed.Target { return open(name) },
				Read: func(t *testing.T, name string) (rows []sinktest.Row) {
					views, _ := open(name).Views(t.Context())
					for _, view := range views {
						if view.Serving {
							rows = slices.AppendSeq(rows, maps.Values(open(name).live(view)))
						}
					}
					return rows
				},
			})
		})
	}
}
