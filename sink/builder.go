package sink

import (
	"context"
	"time"
	"unsafe"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/schema"
)

// builder gathers the next batch while the target applies the one before.
type builder struct {
	pendingBatch
	// pack is that of the target's Pace.
	pack  func(View) Pack
	works map[*view]*Work
	// touched are the partitions that need a checkpoint, and since is when the first of them came to.
	touched map[*partition]bool
	since   time.Time
	// size is the memory that the batch keeps alive.
	size int
	// urgent is set once the batch holds more than the progress of routine heartbeats.
	urgent bool

	// Changes and rows are cut from slabs, to spare allocations for each.
	changeSlab []Change
	rowSlab    schema.Row
}

// pendingBatch is a Batch with what to do once it is applied.
type pendingBatch struct {
	Batch
	// requests is by source, and offsets by partition.
	requests            map[string]backfillRequest
	offsets             map[int]int64
	changes, duplicates int
	// reshaped is set if the batch tells of a table that has been created, dropped or altered.
	reshaped bool
	// scan, if set, is to get a step with the batch.
	scan *scan
}

func newBuilder(pack func(View) Pack) *builder {
	return &builder{
		pendingBatch: pendingBatch{requests: map[string]backfillRequest{}, offsets: map[int]int64{}},
		pack:         pack, works: map[*view]*Work{}, touched: map[*partition]bool{},
	}
}

func (b *builder) touch(p *partition) {
	if len(b.touched) == 0 {
		b.since = time.Now()
	}
	b.touched[p] = true
}

// work gives a view's part of the batch, which it starts if need be.
func (b *builder) work(v *view) *Work {
	work := b.works[v]
	if work == nil {
		work = &Work{View: v.View}
		if b.pack != nil {
			work.Pack = b.pack(v.View)
		}
		b.works[v], b.Work = work, append(b.Work, work)
		b.urgent = true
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

// decode gives a copy of the change with its Op and rows filled in. If the target packs, the next call reuses
// that memory.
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
	b.changes++
	if b.pack == nil {
		used := len(decoded.Before) + len(decoded.After)
		b.changeSlab, b.rowSlab = b.changeSlab[1:], b.rowSlab[used:]
		b.size += int(unsafe.Sizeof(*change)) + used*int(unsafe.Sizeof(change.Value))
	}
	return decoded, err
}

// read gives visit the records of one Kafka batch, and counts the memory that they keep alive.
func (b *builder) read(fetched *broker.Fetched, visit func(*broker.Record) error) error {
	if b.pack != nil {
		return fetched.ScanBatch(visit)
	}
	size, err := fetched.ReadBatch(visit)
	b.size += size
	return err
}

// seal gives the finished batch and starts an empty one.
func (b *builder) seal() *pendingBatch {
	batch := b.pendingBatch
	for p := range b.touched {
		batch.Checkpoints = append(batch.Checkpoints, p.nextCheckpoint())
		batch.offsets[p.id] = p.Next
		batch.Unfinished = p.appendUnfinished(batch.Unfinished)
	}
	batch.eachPack(func(p Pack) { p.Seal(batch.Unfinished) })
	*b = *newBuilder(b.pack)
	return &batch
}

func (b *pendingBatch) eachPack(do func(Pack)) {
	for _, work := range b.Work {
		if work.Pack != nil {
			do(work.Pack)
		}
	}
}
