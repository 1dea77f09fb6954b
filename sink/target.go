// Package sink is the one loop that keeps a target equal to the stream: it fetches, drops repeats,
// batches, applies and checkpoints. The packages below it only know their own store.
package sink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/shardstream/shardstream/schema"
)

// Target is a store that is a deterministic function of the log, and keeps its own checkpoints.
// A Consumer calls one method at a time. After any error it starts again from the stored checkpoints.
type Target interface {
	// Name is unique within the pipeline: gsi.<store>, search or analytics.
	Name() string
	Pace() Pace
	// Views lists the views recorded in the store.
	Views(ctx context.Context) ([]View, error)
	// Checkpoints gives the stored checkpoint of every partition that has one.
	Checkpoints(ctx context.Context) ([]Checkpoint, error)
	// Follow makes a view able to hold rows of this shape, as well as those it could hold before.
	// It is called before the first such row, and again after each restart. If the view never can, it returns CannotFollow.
	Follow(ctx context.Context, view View, table *schema.Table) error
	// Apply makes the batch's work durable, and its checkpoints with it or after it.
	// Applying a change again, or after a newer one for its row, must leave the newer state,
	// unless the checkpoints share a transaction with the work. Memory of the batch must not be kept.
	Apply(ctx context.Context, batch *Batch) error
}

// RenameFollower is a Target whose views stay right when a column is renamed, so that they need no backfill then.
type RenameFollower interface{ FollowsRenames() }

// Pace is how a target likes its batches.
type Pace struct {
	// MaxBytes bounds a batch, give or take one Kafka batch or one large row.
	MaxBytes int
	// Interval is the least time between the starts of two batches that have work and are not full.
	// A batch with no work waits that long after any other.
	Interval time.Duration
	// MaxLag, if set, holds a backfill back while it puts the target's whole views further behind than this.
	MaxLag time.Duration
	// Pack, if set, starts a view's part of a batch in the target's own form. Work then has that in place of Changes.
	Pack func(View) Pack
}

// Pack takes a view's changes as they are read, while the target may be applying the batch before.
// A batch of packs holds no records, so far more changes fit in it, and each record is touched only once.
type Pack interface {
	// Add takes the next change, and tells by how many bytes the pack has grown. It must not keep the change's memory.
	Add(ctx context.Context, change *Change) (int, error)
	// Seal does what else can be done before Apply. No change follows it.
	Seal()
	// Release lets the memory be used again, once the batch is applied.
	Release()
}

// View is one thing that a target derives from one table: an index, a search index, a ClickHouse table.
// A new view is filled by a backfill that the Consumer asks for by itself.
type View struct {
	// Name is the index's name, or the table's.
	Name  string `json:"name"`
	Table string `json:"table"`
	// Generation tells apart the old and the new view during a rebuild.
	Generation int `json:"generation"`
	// Nonce keeps checkpoints from vouching for a view that was dropped and made again.
	Nonce string `json:"nonce"`
	// Columns are those that the view stores or depends on, besides the row's identity. None means all.
	Columns []string `json:"columns,omitempty"`
	// Spec is the target's own definition of the view. A different one needs a rebuild.
	Spec json.RawMessage `json:"spec,omitempty"`
	// Keying is that of the shapes for which the view was planned. It is nil if the view was recorded without one.
	Keying *Keying `json:"keying,omitempty"`
	// Serving is set for the generation that users read.
	Serving bool `json:"serving,omitempty"`
	// Frozen is set for a view that takes no more changes, because its versions come from a log that is gone.
	Frozen bool `json:"frozen,omitempty"`
}

// ID names the view in checkpoints.
func (v View) ID() string { return fmt.Sprintf("%s/%d/%s", v.Name, v.Generation, v.Nonce) }

// CannotFollow pauses one view for the source that has the shape. Its text names the fix.
type CannotFollow string

func (c CannotFollow) Error() string { return string(c) }

// Rekeyed is the CannotFollow of a view whose rows are stored under another key than the table now has.
// The running pipeline rebuilds such a view by itself.
func Rekeyed(cause string) CannotFollow { return CannotFollow(cause + rekeyedFix) }

// IsRekeyed tells whether the reason for a pause came from Rekeyed.
func IsRekeyed(reason string) bool { return strings.HasSuffix(reason, rekeyedFix) }

const rekeyedFix = ": `shardstream run` rebuilds it once every shard has the new key"

// Checkpoint is a partition's Ledger as a target stores it.
type Checkpoint struct {
	Partition int
	// Revision rises with each write. A store keeps the highest, and if it can, answers any other with ErrFenced.
	Revision int64
	// Ledger is JSON.
	Ledger []byte
	// Follows is set when the batch is right only on top of the revision just before. A store that
	// can should then refuse any other, which also shows that it has lost commits.
	Follows bool
}

// ErrFenced means that another writer has taken the partition.
var ErrFenced = errors.New("another writer has taken over a partition")

// Batch is what the log adds between two sets of checkpoints. It may have no work.
type Batch struct {
	Work        []*Work
	Checkpoints []Checkpoint
	// Awaited is set if the checkpoints hold progress that a caller is waiting for.
	Awaited bool
}

// Work is a batch's part for one view. The sweeps are applied after the changes.
type Work struct {
	View View
	// Changes are in log order within each partition, and so for each row.
	Changes []*Change
	Sweeps  []Sweep

	pack Pack
}

// Packed gives the work's changes to a target whose Pace has this Pack.
func (w *Work) Packed(ctx context.Context, start func(View) Pack) (Pack, error) {
	if w.pack != nil {
		return w.pack, nil
	}
	pack := start(w.View)
	for _, change := range w.Changes {
		if _, err := pack.Add(ctx, change); err != nil {
			return nil, err
		}
	}
	pack.Seal()
	return pack, nil
}

// Change is one row's change. An update never changes the row's identity.
type Change struct {
	Table *schema.Table
	Op    schema.Op
	// Before is nil for Create and Read, and After for Delete. If Table is KeyOnly, Before has only the identity.
	Before, After schema.Row
	// Key is the record key: the shard key's text, the name of a reference table, or the identity of a local row.
	Key []byte
	// Value is the record's JSON.
	Value []byte

	Source    string
	Position  schema.Position
	Partition int
	// Version is the record's offset. It orders all changes of a row, whichever shard made them.
	Version int64
	// Reloading is set between a begin and its sweep. The row must then take the new version even if
	// nothing that the view stores has changed.
	Reloading bool
	// FirstLoad is set with it while no view of the table has ever held all of the source's rows.
	FirstLoad bool
}

// Row is the row after the change, or before it for a delete.
func (c *Change) Row() schema.Row {
	if c.After != nil {
		return c.After
	}
	return c.Before
}

// Sweep removes the rows of one partition whose version is below Below.
type Sweep struct {
	Partition int
	Below     int64
	// Source narrows it to rows last written by one source, unless it is empty.
	Source string
	// Keys narrows it to rows with these values of Change.Key, unless there are none.
	Keys []string
}
