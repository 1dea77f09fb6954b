package gsi

import (
	"bytes"
	"context"
	"unsafe"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// write is what one change does to one entry. Each row has an entry of its own, so a late delete removes no other's.
type write struct {
	key, id, longID, shardKey []byte
	// entry is nil for a delete.
	entry     []byte
	source    string
	version   int64
	partition int16
	// takes is set if the application gave the row this key by the change.
	takes bool
	// keyOnly is set if the change did not tell the row's old key. Then key is nil unless there is an entry.
	keyOnly bool
}

// pack is what a batch does to one index's entries in one store. The changes of other stores' keys take no room in it.
type pack struct {
	store      *Store
	view       sink.View
	projection *projection
	// writes are in the log's order. Seal picks the last for each entry, and makes columns of those.
	writes, last []*write
	columns      *columns
	// byID is nil unless a write is keyOnly.
	byID *removals

	// Writes and their bytes are carved from slab and arena. Growing the arena leaves earlier slices valid, in the memory that it outgrew.
	slab            []write
	arena, oldEntry []byte
}

func (s *Store) newPack(view sink.View) sink.Pack { return &pack{store: s, view: view} }

func (p *pack) Seal() {
	if p.byID != nil {
		p.writes = p.byID.resolve(p.writes)
	}
	p.last = lastWrites(p.writes)
	p.columns = columnsOf(p.last)
}

func (*pack) Release() {}

func (p *pack) Add(_ context.Context, change *sink.Change) (grown int, err error) {
	if p.projection == nil || p.projection.table.Version() != change.Table.Version() {
		if p.projection, err = p.store.project(p.view, change.Table); err != nil {
			return 0, err
		}
	}
	if cap(p.arena)-len(p.arena) < 1<<10 {
		p.arena = make([]byte, 0, min(64<<10, 2<<10+256*len(p.writes)))
	}
	start, writes := len(p.arena), len(p.writes)
	if p.addWrites(change); len(p.writes) == writes {
		p.arena = p.arena[:start]
	}
	return len(p.arena) - start + (len(p.writes)-writes)*int(unsafe.Sizeof(write{})), nil
}

func (p *pack) addWrites(change *sink.Change) {
	before, keyOnly := change.Before, change.Table.KeyOnly && change.Before != nil
	if keyOnly {
		before = nil
	}
	oldKey, newKey := p.keyOf(before), p.keyOf(change.After)
	if oldKey == nil && newKey == nil && !keyOnly {
		return
	}
	if keyOnly && p.byID == nil {
		p.byID = &removals{}
	}
	w := write{key: oldKey, source: change.Source, version: change.Version, partition: int16(change.Partition)}
	w.keyOnly = keyOnly
	start := len(p.arena)
	if p.arena = change.Table.AppendIdentity(p.arena, change.Row()); len(p.arena)-start > maxStoredBytes {
		// The long form stays in the arena, so that it counts towards the batch's size.
		w.longID, start = p.carve(start), len(p.arena)
		p.arena = shorten(append(p.arena, w.longID...), start)
	}
	w.id = p.carve(start)
	sameKey := oldKey != nil && newKey != nil && bytes.Equal(oldKey, newKey)
	if oldKey != nil && !sameKey || keyOnly && newKey == nil {
		p.keep(w)
	}
	if newKey == nil {
		return
	}
	start = len(p.arena)
	p.arena = p.projection.appendEntry(p.arena, change.After)
	w.key, w.entry, w.takes = newKey, p.carve(start), !sameKey && change.Op != schema.Read
	if keyOnly && change.Reloading {
		w.takes = false // the store may lack the old entry, which is the only sign that the row had this key already
	}
	if sameKey && !change.Reloading {
		if p.oldEntry = p.projection.appendEntry(p.oldEntry[:0], change.Before); bytes.Equal(p.oldEntry, w.entry) {
			return
		}
	}
	start = len(p.arena)
	p.arena = append(p.arena, change.Key...)
	w.shardKey = p.carve(start)
	p.keep(w)
}

// keyOf is nil unless the row has an entry in this store.
func (p *pack) keyOf(row schema.Row) []byte {
	if row == nil {
		return nil
	}
	start, has := len(p.arena), false
	if p.arena, has = p.projection.appendRowKey(p.arena, row); !has || !p.projection.holds(p.arena[start:]) {
		p.arena = p.arena[:start]
		return nil
	}
	return p.carve(start)
}

func (p *pack) carve(start int) []byte { return p.arena[start:len(p.arena):len(p.arena)] }

func (p *pack) keep(w write) {
	if len(p.slab) == 0 {
		p.slab = make([]write, min(256, len(p.writes)+1))
	}
	p.slab[0] = w
	p.writes, p.slab = append(p.writes, &p.slab[0]), p.slab[1:]
}
