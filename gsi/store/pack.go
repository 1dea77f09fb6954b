package store

import (
	"bytes"
	"context"
	"slices"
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
	// resorts is set for a delete whose row stays under the same key of an ordered index, in another place.
	resorts bool
	// sortBytes is as in index.Keys.
	sortBytes int16
}

// keyStart gives what the stored key shares with all entries of the same key.
func (w *write) keyStart() []byte { return w.key[:len(w.key)-int(w.sortBytes)+len(index.SortMark)] }

// pack is what a batch does to one part. Changes to keys of other stores take no room in it.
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
	// oldKeys and newKeys are those of the change that is being added.
	oldKeys, newKeys index.Keys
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
		err = p.addWrites(change)
	}
	return len(p.arena) - start + (len(p.writes)-writes)*int(unsafe.Sizeof(write{})), err
}

// addWrites deletes the entries under the keys that the row has given up, and writes those under its new keys.
// A repair names the old keys, which spares the search by id that a KeyOnly table needs.
func (p *pack) addWrites(change *sink.Change) (err error) {
	before, keyOnly := change.Before, change.KeyOnly() && change.Repair == nil
	if change.KeyOnly() {
		before = nil
	}
	p.arena, _ = p.projection.StoredKeys(&p.oldKeys, p.arena, before) // the row has no entry that this could miss
	if p.arena, err = p.projection.StoredKeys(&p.newKeys, p.arena, change.After); err != nil {
		return err
	}
	oldKeys, newKeys := p.oldKeys.List, p.newKeys.List
	if len(oldKeys)+len(newKeys) == 0 && !keyOnly && change.Repair == nil {
		return nil
	}
	p.anyKeyOnly = p.anyKeyOnly || keyOnly
	w := p.writeOf(change)
	w.keyOnly = keyOnly
	p.addDeletes(change, w)
	if len(newKeys) == 0 {
		if keyOnly {
			p.keep(w)
		}
		return nil
	}
	w.entry = p.cut(p.projection.AppendEntry(p.arena, change.After))
	w.shardKey, w.sortBytes = p.cut(append(p.arena, change.Key...)), int16(p.newKeys.SortBytes)
	// An array that gains one element leaves the entries of the others as they are.
	sameEntry := len(newKeys) > 1 && before != nil && !change.Reloading &&
		bytes.Equal(w.entry, p.projection.AppendEntry(p.arena, before)[len(p.arena):])
	for _, key := range newKeys {
		_, had := slices.BinarySearchFunc(oldKeys, key, bytes.Compare)
		if had && sameEntry {
			continue
		}
		// For a keyOnly change, the old entry is the only sign that the row had this key already,
		// and during a reload the store may lack that entry.
		w.key, w.takesKey = key, !had && change.Op != schema.Read && (!keyOnly || !change.Reloading)
		p.keep(w)
		w.keyOnly = false // the first write removes the row's other entries
	}
	return nil
}

// writeOf gives what all the writes of a change have in common.
func (p *pack) writeOf(change *sink.Change) write {
	w := write{
		id: p.cut(change.Table.AppendIdentity(p.arena, change.Row())), commit: change.Position.Commit,
		source: change.Source, version: change.Version, partition: int16(change.Partition),
	}
	if len(w.id) > index.MaxStoredBytes {
		w.longID = w.id
		w.id = p.cut(index.Shorten(append(p.arena, w.longID...), len(p.arena)))
	}
	return w
}

// addDeletes comes before the writes under the row's present keys, so those stay even if a repair names them.
func (p *pack) addDeletes(change *sink.Change, w write) {
	if change.Repair != nil {
		for _, place := range change.Repair.Places {
			w.key = p.cut(append(p.arena, place...))
			p.keep(w)
		}
	}
	was, now := &p.oldKeys, &p.newKeys
	for _, key := range was.List {
		if _, stays := slices.BinarySearchFunc(now.List, key, bytes.Compare); !stays {
			w.key, w.sortBytes = key, int16(was.SortBytes)
			w.resorts = now.SortBytes > 0 && bytes.HasPrefix(now.List[0], w.keyStart())
			p.keep(w)
		}
	}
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
