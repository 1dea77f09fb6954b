package clickhouse

import (
	"bytes"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// entry is one version to insert.
//
// The table replaces versions that have the same place: the identity and the other key columns. A row that changes
// a key column leaves a tombstone in each place that it has left, even within one batch. Then every place ends
// on its highest version, however the log is cut into batches and in whatever order these arrive.
type entry struct {
	change   *sink.Change
	binding  *binding
	row      schema.Row
	identity string
	deleted  bool
	// reloaded is set if the row may be stored in a place that no Before has told of.
	reloaded bool
}

// folder reduces one view's changes to entries.
type folder struct {
	layout   *layout
	bindings map[*schema.Table]*binding
	// places are the key columns outside the identity.
	places []placeColumn
}

type placeColumn struct {
	index   int
	scratch *vector
}

// fold gives each row's last version, and the tombstones of the places that rows have left.
func fold(l *layout, changes []*sink.Change) (last, left []entry) {
	f := &folder{layout: l, bindings: map[*schema.Table]*binding{}}
	for _, c := range l.placeColumns() {
		f.places = append(f.places, placeColumn{l.index(c.name), newVector(c.typ)})
	}
	entries := f.entries(changes)
	seen := make(map[string]int32, len(entries))
	last = entries[:0]
	for _, e := range entries {
		if len(f.places) > 0 && e.change.Op == schema.Update {
			if before := (entry{binding: e.binding, row: e.change.Before}); f.moved(&before, &e) {
				left = append(left, before.tombstoneAt(&e))
			}
		}
		at, again := seen[e.identity]
		if !again {
			seen[e.identity], last = int32(len(last)), append(last, e)
			continue
		}
		older := last[at]
		if older.change.Version > e.change.Version {
			older, e = e, older
		}
		if f.moved(&older, &e) {
			left = append(left, older.tombstoneAt(&e))
		}
		e.reloaded = e.reloaded || older.reloaded
		last[at] = e
	}
	return last, left
}

// tombstoneAt empties the entry's place as of a later change of its row.
func (e *entry) tombstoneAt(later *entry) entry {
	return entry{change: later.change, binding: e.binding, row: e.row, identity: later.identity, deleted: true}
}

// entries leaves out the updates that change nothing stored.
func (f *folder) entries(changes []*sink.Change) []entry {
	entries := make([]entry, 0, len(changes))
	ends := make([]int, 0, len(changes))
	identities := make([]byte, 0, 16*len(changes))
	b := &binding{}
	for _, change := range changes {
		if b.shape != change.Table {
			if b = f.bindings[change.Table]; b == nil {
				b = f.layout.bind(change.Table)
				f.bindings[change.Table] = b
			}
		}
		if change.Op == schema.Update && !change.Reloading && b.same(change.Before, change.After) {
			continue
		}
		row := change.Row()
		identities = change.Table.AppendIdentity(identities, row)
		ends = append(ends, len(identities))
		entries = append(entries, entry{
			change: change, binding: b, row: row,
			deleted: change.Op == schema.Delete, reloaded: change.Reloading || change.Op == schema.Read,
		})
	}
	all, start := string(identities), 0
	for i, end := range ends {
		entries[i].identity, start = all[start:end], end
	}
	return entries
}

// moved compares stored values, since two that are clamped or rounded alike share a place.
func (f *folder) moved(from, to *entry) bool {
	for _, place := range f.places {
		if from.binding == to.binding && bytes.Equal(from.binding.value(from.row, place.index), to.binding.value(to.row, place.index)) {
			continue
		}
		v := place.scratch
		v.reset()
		from.binding.add(v, from.row, place.index)
		first := len(v.data)
		to.binding.add(v, to.row, place.index)
		if v.nulls[0] != v.nulls[1] || !bytes.Equal(v.data[:first], v.data[first:]) {
			return true
		}
	}
	return false
}
