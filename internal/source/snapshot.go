package source

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shardstream/shardstream/internal/pg"
)

// Snapshot is a pg_snapshot: which transactions a query sees.
type Snapshot struct {
	// Next is the first transaction id that had not ended.
	Next    uint64
	Running []uint64
}

// TakeSnapshot gives the snapshot of a repeatable-read transaction, or else a new one.
func TakeSnapshot(ctx context.Context, db pg.Querier) (Snapshot, error) {
	var text string
	if err := db.QueryRow(ctx, `SELECT pg_current_snapshot()::text`).Scan(&text); err != nil {
		return Snapshot{}, err
	}
	return parseSnapshot(text)
}

// parseSnapshot reads xmin:xmax:xip,xip.
func parseSnapshot(text string) (Snapshot, error) {
	var ids []uint64
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ':' || r == ',' }) {
		id, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return Snapshot{}, fmt.Errorf("snapshot %q: %w", text, err)
		}
		ids = append(ids, id)
	}
	if len(ids) < 2 {
		return Snapshot{}, fmt.Errorf("snapshot %q is cut short", text)
	}
	return Snapshot{Next: ids[1], Running: ids[2:]}, nil
}

// Sees tells whether a committed transaction, named by the 32-bit id that the WAL carries, is visible.
// One that is not may be at or above Next without being listed as running.
func (s Snapshot) Sees(xid uint32) bool {
	age := int32(uint32(s.Next) - xid)
	return age > 0 && !slices.Contains(s.Running, s.Next-uint64(age))
}
