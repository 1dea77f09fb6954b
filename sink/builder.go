package sink

import (
	"context"
	"time"
	"unsafe"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/schema"
)

// need is tables that a source should backfill, for a partition that has been read up to seen.
type need struct {
	tables []string
	seen   schema.Position
	// hold asks the source's backfills to wait.
	hold bool
}

// builder gathers the next batch while the target applies the one before.
type builder struct {
	// pack is that of the target's Pace.
	pack    func(View) Pack
	works   map[*view]*Work
	order   []*Work
	touched map[*partition]bool
	needs   map[string]need
	// size is the memory that the batch pins.
	size             int
	changes, repeats int
	// urgent is set once it holds more than routine progress.
	urgent, awaited bool
	// reshaped is set once it tells of a table that has come, gone or changed.
	reshaped bool
	since    time.Time

	// Changes and rows are carved from slabs, to spare allocations for each.
	changeSlab []Change
	rowSlab    schema.Row
}

func newBuilder(pack func(View) Pack) *builder {
	return &builder{pack: pack, works: map[*view]*Work{}, touched: map[*partition]bool{}, needs: map[string]need{}}
}

func (b *builder) touch(p *partition) {
	if len(b.touched) == 0 {
		b.since = time.Now()
	}
	b.touched[p] = true
}

func (b *builder) work(v *view) *Work {
	work := b.works[v]
	if work == nil {
		work = &Work{View: v.View}
		if b.pack != nil {
			work.Pack = b.pack(v.View)
		}
		b.works[v], b.order, b.urgent = work, append(b.order, work), true
	}
	return work
}

// add gives a view a change that came from decode.
func (b *builder) add(ctx context.Context, v *view, change *Change) error {
	work := b.work(v)
	if work.Pack == nil {
		work.Changes = append(work.Changes, change)
		return nil
	}
	grown, err := work.Pack.Add(ctx, change)
	b.size += grown
	return err
}

// decode fills in a copy of the change. If the target packs, the next call reuses its memory.
func (b *builder) decode(change *Change) (*Change, error) {
	// Slabs grow with the batch, so that a batch of one change stays small.
	slab, values := min(256, b.changes+1), 2*len(change.Table.Columns)
	if len(b.rowSlab) < values {
		b.rowSlab = make(schema.Row, slab*values)
	}
	if len(b.changeSlab) == 0 {
		b.changeSlab = make([]Change, slab)
	}
	decoded := &b.changeSlab[0]
	*decoded = *change
	var err error
	decoded.Op, decoded.Before, decoded.After, err = change.Table.DecodeChange(change.Value, b.rowSlab)
	if b.changes++; b.pack == nil {
		used := len(decoded.Before) + len(decoded.After)
		b.changeSlab, b.rowSlab = b.changeSlab[1:], b.rowSlab[used:]
		b.size += int(unsafe.Sizeof(*change)) + used*int(unsafe.Sizeof(change.Value))
	}
	return decoded, err
}

// read gives visit the records of one Kafka batch, and counts the memory that they pin.
func (b *builder) read(fetched *broker.Fetched, visit func(*broker.Record) error) error {
	if b.pack != nil {
		return fetched.ScanBatch(visit)
	}
	size, err := fetched.ReadBatch(visit)
	b.size += size
	return err
}

// sealed is a batch with what to do once it is applied.
type sealed struct {
	Batch
	needs            map[string]need
	offsets          map[int]int64
	changes, repeats int
	reshaped         bool
}

// seal hands over the batch and starts an empty one.
func (b *builder) seal() *sealed {
	s := &sealed{
		Batch: Batch{Work: b.order, Awaited: b.awaited}, needs: b.needs, offsets: map[int]int64{},
		changes: b.changes, repeats: b.repeats, reshaped: b.reshaped,
	}
	for p := range b.touched {
		s.Checkpoints, s.offsets[p.id] = append(s.Checkpoints, p.checkpoint()), p.Next
	}
	for _, work := range b.order {
		if work.Pack != nil {
			work.Pack.Seal()
		}
	}
	*b = *newBuilder(b.pack)
	return s
}

func (s *sealed) release() {
	for _, work := range s.Work {
		if work.Pack != nil {
			work.Pack.Release()
		}
	}
}
