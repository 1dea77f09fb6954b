package sink

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/internal/selection"
	"github.com/shardstream/shardstream/schema"
)

// Target is a store whose content is a deterministic function of the log, and which keeps its own checkpoints.
// A Consumer calls one method at a time. After any error it starts again from the stored checkpoints.
type Target interface {
	Handler

	// Name is unique within the pipeline, such as search or gsi.<store>.
	Name() string
	Pace() Pace
	// Views lists the views that the store has recorded.
	Views(ctx context.Context) ([]View, error)
	// Follow makes a view able to hold rows of this shape, as well as those it could hold before, such as by adding
	// a column. It is called before the first such row, and again after each restart.
	// If the view can never hold them, it returns CannotFollow.
	Follow(ctx context.Context, view View, table *schema.Table) error
}

// Stamped is a Target whose Views takes time in proportion to their number, and that has a cheaper way to tell whether
// any has been added, changed or removed. The Consumer then looks for lost views at a fixed rate, however many exist.
type Stamped interface {
	// ViewsStamp changes whenever the record of a view does.
	ViewsStamp(ctx context.Context) (string, error)
}

// Pace is how a target wants to be fed.
type Pace struct {
	// MaxBytes bounds a batch, give or take one Kafka batch or one large row.
	MaxBytes int
	// Interval is the least time between the starts of two batches that have work and are not full.
	// A batch with no work waits that long after any other.
	Interval time.Duration
	// AnswersLookups says that readers refuse the target once it lags by api.max_staleness. Backfills then never get
	// far ahead of it. See package credit.
	AnswersLookups bool
	// SweepsInSteps says that the sweep of a backfill is to come as Batch.Step, and not in Work.
	SweepsInSteps bool
	// Pack, if set, starts a view's part of a batch in the target's own form. Work then has Pack in place of Changes.
	Pack func(View) Pack
	// IdleParts asks for the checkpoint of a partition that has had only heartbeats as checkpoint.Parts, joined.
	IdleParts bool
	// FollowsRenames says that the views stay right when a column is renamed, so that they need no backfill then.
	FollowsRenames bool
	// TakesPartial asks for the changes that have Omitted, even for the views that use those columns.
	TakesPartial bool
	// Selects, if set, picks the changes that the target wants by their Source and Key. The others are not decoded.
	Selects func(source string, key []byte) bool
	// ProvesAbsence says that readers rely on what a complete view lacks. It is then never left without a row that only
	// got another identity.
	ProvesAbsence bool
	// SweepsRegions says that the target tests Sweep.Regions. Any other needs a backfill of the whole table when a
	// partition comes or goes.
	SweepsRegions bool
	// Deciding, if set, lists the columns that decide whether a view holds a row, and where. A gap in any other leaves
	// the view with all of its rows.
	Deciding func(View) []string
}

// Pack converts a view's changes to a store's own form as they are read, while the store applies the batch before.
// A batch of packs holds no Kafka records, so far more changes fit in it, and each record is touched only once.
type Pack interface {
	// Add takes the next change, and tells by how many bytes the pack has grown. It must not keep the change's memory.
	// CannotFollow pauses the view.
	Add(ctx context.Context, change *Change) (int, error)
	// Seal is called after the last change, for whatever else can be done before Apply. It gets Batch.Unfinished.
	Seal(unfinished []Transaction)
	// Release is called once the batch is applied, so that the pack's memory can be used again.
	Release()
}

// View is one thing that a target derives from one table: an index, a search index, a ClickHouse table.
// The Consumer asks the shards for the backfill that fills a new one. A subscription has one view for each table.
type View struct {
	// Name is the index's name, or the table's.
	Name  string `json:"name"`
	Table string `json:"table"`
	// Generation tells apart the old and the new view during a rebuild.
	Generation int `json:"generation"`
	// Nonce is random, so that old checkpoints do not make a view that was dropped and created again look complete.
	Nonce string `json:"nonce"`
	// Columns are those that the view stores or depends on, besides the row's identity. None means all.
	Columns []string `json:"columns,omitempty"`
	// Spec is the target's own definition of the view. A different one needs a rebuild.
	Spec json.RawMessage `json:"spec,omitempty"`
	// Selection narrows its rows and hides values. The target gets only the changes and shapes that result.
	Selection selection.Selection `json:"selection,omitzero"`
	// Form is the part of the target's definition that follows from the columns' types, and not from the configuration.
	// A view that has another than the shards now call for is rebuilt while it serves.
	Form string `json:"form,omitempty"`
	// Tables is set if several tables have a view of this name, and lists them all. Users read those views as one, so
	// they have one Form, and are rebuilt and swapped together.
	Tables []string `json:"tables,omitempty"`
	// Keying is that of the shapes for which the view was planned. It is nil if the view was recorded without one.
	Keying *Keying `json:"keying,omitempty"`
	// Serving is set for the generation that users read.
	Serving bool `json:"serving,omitempty"`
	// Frozen is set for a view that takes no more changes, because its versions are offsets of a topic that is gone.
	Frozen bool `json:"frozen,omitempty"`
	// Marked is set once the view's data has a marker, by which the target can tell that it is still the same data.
	Marked bool `json:"marked,omitempty"`
	// KeepsRows is set for a lost view whose successor will take over its remaining rows, and for that successor.
	KeepsRows bool `json:"keeps_rows,omitempty"`
	// Lost is never recorded. Views sets it if the data has been emptied, dropped or restored from a copy.
	// A lost view is incomplete whatever the checkpoints say, and takes no changes until a new one replaces it.
	Lost bool `json:"-"`
}

// ID names the view in checkpoints.
func (v View) ID() string { return fmt.Sprintf("%s/%d/%s", v.Name, v.Generation, v.Nonce) }

// AllTables lists the tables that have a view of this name.
func (v View) AllTables() []string {
	if len(v.Tables) == 0 {
		return []string{v.Table}
	}
	return v.Tables
}

// live tells whether the view takes changes.
func (v View) live() bool { return !v.Frozen && !v.Lost }

// CannotFollow is the error that pauses one view, for the shards that have the shape. Its text names the fix.
type CannotFollow string

func (c CannotFollow) Error() string { return string(c) }
