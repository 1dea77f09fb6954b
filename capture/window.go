package capture

import (
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// maxTouchedBytes bounds a window. A stream that is so far behind makes the backfill wait for it.
const maxTouchedBytes = 4 << 20

// window collects the rows of one table that the stream publishes while a chunk is on its way to its marker.
// Their records are whole and at least as new as the chunk's, so the chunk leaves them out.
// Once it is set in the session, only the stream uses its other fields.
type window struct {
	table, tenant, version string

	touched  map[string]struct{}
	size     int
	invalid  bool
	identity []byte
}

func (w *window) touch(table *schema.Table, tuples ...schema.Tuple) {
	const entryBytes = 40
	for _, tuple := range tuples {
		if tuple == nil || w.invalid {
			continue
		}
		w.identity = table.AppendTupleIdentity(w.identity[:0], tuple)
		if _, known := w.touched[string(w.identity)]; !known {
			w.touched[string(w.identity)] = struct{}{}
			w.size += len(w.identity) + entryBytes
		}
		w.invalid = w.size > maxTouchedBytes || table.Version() != w.version
	}
}

func (w *window) covers(shape *source.Shape) bool {
	return w != nil && w.table == shape.Name && w.tenant == shape.Tenant()
}

func (s *stream) invalidateWindow(table string) {
	if w := s.window.Load(); w != nil && w.table == table {
		w.invalid = true
	}
}
