package capture

import (
	"bytes"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// maxTouchedBytes bounds a window's memory. Beyond it the chunk is read again, so a backfill waits for a stream that is
// far behind.
const maxTouchedBytes = 4 << 20

// window collects the identities of the rows that the stream publishes for one relation, from before a chunk is read
// until the stream reaches its marker.
//
// The chunk may have an older version of such a row, and publishing that would undo the change. So the chunk omits
// these rows. Nothing is lost, because a change's record has the complete row.
//
// Once a window is set in the session, only the stream's goroutine uses it.
type window struct {
	table, tenant, version string

	// touched has each row's last state if keepsRows is set and the row exists, and otherwise nil.
	touched   map[string]schema.Tuple
	keepsRows bool
	size      int
	// invalid is set if the chunk must be read again: the window overflowed, or the table was altered or truncated.
	invalid  bool
	identity []byte
}

func newWindow(shape *source.Shape, table *schema.Table) *window {
	return &window{
		table: shape.Name, tenant: shape.Tenant(), version: table.Version(), touched: map[string]schema.Tuple{},
	}
}

// touch notes a change. Either row may be nil.
func (w *window) touch(table *schema.Table, before, after schema.Tuple) {
	w.invalid = w.invalid || w.size > maxTouchedBytes || table.Version() != w.version
	if before != nil && !w.invalid {
		w.set(table, before, nil)
	}
	switch {
	case after == nil || w.invalid:
	case w.keepsRows:
		w.set(table, after, cloneTuple(after))
	default:
		w.set(table, after, nil)
	}
}

// set records the state of the row that has key's identity.
func (w *window) set(table *schema.Table, key, state schema.Tuple) {
	const entryBytes, valueBytes = 64, 24
	size := func(row schema.Tuple) int { return source.TupleSize(row) + valueBytes*len(row) }
	w.identity = table.AppendTupleIdentity(w.identity[:0], key)
	earlier, known := w.touched[string(w.identity)]
	if !known {
		w.size += len(w.identity) + entryBytes
	}
	w.touched[string(w.identity)], w.size = state, w.size+size(state)-size(earlier)
}

func cloneTuple(row schema.Tuple) schema.Tuple { return lists.Map(row, bytes.Clone) }

func (w *window) covers(shape *source.Shape) bool {
	return w != nil && w.table == shape.Name && w.tenant == shape.Tenant()
}

func (s *stream) invalidateWindow(table string) {
	if w := s.window.Load(); w != nil && w.table == table {
		w.invalid = true
	}
}
