package store

import (
	"bytes"
	"context"
	"unsafe"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// write is what one change does to one entry. An entry is addressed by its key and its row's id together,
// so a delete that arrives late from one shard cannot remove the entry of another row that has taken the key.
type write struct {
	key, id, longID, shardKey []byte
	// entry is nil for a delete.
	entry     []byte
	source    string
	version   int64
	commit    schema.LSN
	partition int16
	// takesKey is set if the application gave the row this key by this change. That confirms the row's claim.
	takesKey bool
	// keyOnly is set if the change did not tell the row's old key. Then key is nil unless there is an entry.
	keyOnly bool
	// removesLater is set for a keyOnly write whose row keeps its other entries until its transaction has finished.
	removesLater bool
}

// pack is what a batch does to one Index. Changes to keys of other stores take no room in it.
type pack struct {
	store      *Store
	view       sink.View
	projection *index.Projection
	// writes are in the log's order.
	writes []*write
	// columns, which Seal makes, hold the last write to each entry.
	columns *columns
	// anyKeyOnly is set if any of the writes is. Seal then fills byID in.
	anyKeyOnly bool
	byID       removals
	deferred   deferrals

	// To save allocations, writes are cut from slab and their bytes from arena.
	// Slices of the arena stay valid when it grows, since they keep the memory that it outgrew.
	slab  []write
	arena []byte
}

func (s *Store) newPack(view sink.View) sink.Pack { return &pack{store: s, view: view} }

func (p *pack) Seal(unfinished []sink.Transaction) {
	if len(unfinished) > 0 {
		p.writes = p.deferred.withhold(p.writes, unfinished)
	}
	if p.anyKeyOnly {
		p.writes = p.byID.resolve(p.writes)
	}
	p.columns = columnsOf(lastWrites(p.writes))
}

func (*pack) Release() {}

func (p *pack) Add(_ context.Context, change *sink.Change) (grown int, err error) {
	if p.projection == nil || p.projection.Table.Version() != change.Table.Version() {
		if p.projection, err = p.store.project(p.view, change.Table); err != nil {
			return 0, err
		}
	}
	if cap(p.arena)-len(p.arena) < 1<<10 {
		p.arena = make([]byte, 0, min(64<<10, 2<<10+256*len(p.writes)))
	}
	start, writes := len(p.arena), len(p.writes)
	if !change.IsNoOp(p.projection.Projection) {
		p.addWrites(change)
	}
	return len(p.arena) - start + (len(p.writes)-writes)*int(unsafe.Sizeof(write{})), nil
}

// addWrites deletes the entry under the row's old key, if the key has changed, and writes the one under its new key.
// A repair names the old keys, which spares the search by id that a KeyOnly table needs.
func (p *pack) addWrites(change *sink.Change) {
	before, keyOnly := change.Before, change.KeyOnly() && change.Repair == nil
	if change.KeyOnly() {
		before = nil
	}
	oldKey, newKey := p.keyOf(before), p.keyOf(change.After)
	if oldKey == nil && newKey == nil && !keyOnly && change.Repair == nil {
		return
	}
	p.anyKeyOnly = p.anyKeyOnly || keyOnly
	w := write{
		key: oldKey, id: p.cut(change.Table.AppendIdentity(p.arena, change.Row())), keyOnly: keyOnly,
		source: change.Source, version: change.Version, partition: int16(change.Partition),
		commit: change.Position.Commit,
	}
	if len(w.id) > index.MaxStoredBytes {
		w.longID = w.id
		w.id = p.cut(index.Shorten(append(p.arena, w.longID...), len(p.arena)))
	}
	if change.Repair != nil {
		// The entry under the row's present key is written after these deletes, so it stays.
		for _, place := range change.Repair.Places {
			stale := w
			stale.key = p.cut(append(p.arena, place...))
			p.keep(stale)
		}
	}
	sameKey := oldKey != nil && newKey != nil && bytes.Equal(oldKey, newKey)
	if oldKey != nil && !sameKey || keyOnly && newKey == nil {
		p.keep(w)
	}
	if newKey == nil {
		return
	}
	// For a keyOnly change, the old entry is the only sign that the row had this key already,
	// and during a reload the store may lack that entry.
	w.key, w.takesKey = newKey, !sameKey && change.Op != schema.Read && (!keyOnly || !change.Reloading)
	w.entry = p.cut(p.projection.AppendEntry(p.arena, change.After))
	w.shardKey = p.cut(append(p.arena, change.Key...))
	p.keep(w)
}

// keyOf is nil unless the row has an entry in this store.
func (p *pack) keyOf(row schema.Row) []byte {
	if grown, stored := p.projection.AppendStoredKey(p.arena, row); stored {
		return p.cut(grown)
	}
	return nil
}

// cut takes the result of an append to the arena, makes that the arena, and gives the bytes that were appended.
func (p *pack) cut(grown []byte) []byte {
	appended := grown[len(p.arena):len(grown):len(grown)]
	p.arena = grown
	return appended
}

func (p *pack) keep(w write) {
	if len(p.slab) == 0 {
		p.slab = make([]write, min(256, len(p.writes)+1))
	}
	p.slab[0] = w
	p.writes, p.slab = append(p.writes, &p.slab[0]), p.slab[1:]
}
