package sink

import (
	"context"
	"strings"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
)

// Listen is ReadAll for a reader that stores nothing and only looks at each batch of some tables. It replaces Target.
// It starts at the end of the spans in after, one for each partition, or with none at the oldest record.
func (c *Consumer) Listen(ctx context.Context, tables []string, after []broker.Span, look func(*Batch) error) error {
	c.Target = listener{plainViews: tables, after: after, look: look}
	return c.ReadAll(ctx)
}

// ListenPartial is Listen for a reader that also wants the changes that have Omitted.
func (c *Consumer) ListenPartial(
	ctx context.Context, tables []string, after []broker.Span, look func(*Batch) error,
) error {
	c.Target = listener{plainViews: tables, after: after, look: look, partial: true}
	return c.ReadAll(ctx)
}

type listener struct {
	plainViews
	after   []broker.Span
	look    func(*Batch) error
	partial bool
}

func (l listener) Pace() Pace {
	pace := l.plainViews.Pace()
	pace.TakesPartial, pace.SweepsRegions = l.partial, true
	return pace
}

func (listener) Name() string { return "listener" }

func (l listener) Checkpoints(context.Context) (start []Checkpoint, _ error) {
	for partition, span := range l.after {
		start = append(start, Checkpoint{Partition: partition, Ledger: checkpoint.New(span.Next).JSON()})
	}
	return start, nil
}

func (l listener) Apply(_ context.Context, batch *Batch) error { return l.look(batch) }

// plainViews is the part of a Target that takes these tables as they are, and so records no views.
type plainViews []string

func (plainViews) Pace() Pace { return Pace{MaxBytes: 4 << 20} }

func (plainViews) Follow(context.Context, View, *schema.Table) error { return nil }

func (tables plainViews) Views(context.Context) (views []View, _ error) {
	return lists.Map(tables, plainView), nil
}

// plainView has all columns of a table, and the table's name.
func plainView(table string) View { return View{Name: table, Table: table} }

// plainTable gives the table of a plainView's ID.
func plainTable(id string) string { return strings.TrimSuffix(id, View{}.ID()) }
