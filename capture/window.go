package capture

import (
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
// these rows. Nothing is lost, because a change's record has the whole row, or is followed by one that has.
//
// Once a window is set in the session, only the stream's goroutine uses it.
type window struct {
	table, tenant, version string

	touched map[string]struct{}
	size    int
	// invalid is set if the chunk must be read again: the window overflowed, or the table was altered or truncated.
	invalid  bool
	identity []byte
}

func newWindow(shape *source.Shape, table *schema.Table) *window {
	return &window{
		table: shape.Name, tenant: shape.Tenant(), version: table.RowVersion(), touched: map[string]struct{}{},
	}
}

// touch notes a change. Either row may be nil.
func (w *window) touch(table *schema.Table, before, after schema.Tuple) {
	const entryBytes = 64
	w.invalid = w.invalid || w.size > maxTouchedBytes || table.RowVersion() != w.version
	for _, row := range []schema.Tuple{before, after} {
		if row == nil || w.invalid {
			continue
		}
		w.identity = table.AppendTupleIdentity(w.identity[:0], row)
		if _, known := w.touched[string(w.identity)]; !known {
			w.touched[string(w.identity)], w.size = struct{}{}, w.size+len(w.identity)+entryBytes
		}
	}
}

func (w *window) covers(shape *source.Shape) bool {
	return w != nil && w.table == shape.Name && w.tenant == shape.Tenant()
}

func (s *stream) invalidateWindow(table string) {
	if w := s.window.Load(); w != nil && w.table == table {
		w.invalid = true
	}
	s.repairing.Load().invalidate(table)
	s.completing.Load().invalidate(table)
}
