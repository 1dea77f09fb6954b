package sink

import (
	"context"
	"strings"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/schema"
)

// Listener is the Target of a reader that stores nothing and only looks at the batches.
type Listener struct {
	Tables []string
	// After makes it start at the end of these spans, one for each partition, and not at the oldest record.
	After []broker.Span
	// Hear is given each batch. Its error ends the reading.
	Hear func(*Batch) error
}

// Name implements Target.
func (Listener) Name() string { return "listener" }

// Pace implements Target.
func (Listener) Pace() Pace { return Pace{MaxBytes: 4 << 20} }

// Views implements Target.
func (l Listener) Views(context.Context) (views []View, _ error) {
	for _, table := range l.Tables {
		views = append(views, plainView(table))
	}
	return views, nil
}

// plainView is all of a table, for a target that has no layout of its own.
func plainView(table string) View { return View{Name: table, Table: table} }

// plainTable gives the table of a plainView's ID.
func plainTable(id string) string { return strings.TrimSuffix(id, View{}.ID()) }

// Checkpoints implements Target.
func (l Listener) Checkpoints(context.Context) (start []Checkpoint, _ error) {
	for partition, span := range l.After {
		start = append(start, Checkpoint{Partition: partition, Ledger: NewLedger(span.Next).JSON()})
	}
	return start, nil
}

// Follow implements Target.
func (Listener) Follow(context.Context, View, *schema.Table) error { return nil }

// Apply implements Target.
func (l Listener) Apply(_ context.Context, batch *Batch) error { return l.Hear(batch) }
