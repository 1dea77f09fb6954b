package source

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/shardstream/shardstream/internal/pg"
)

// Snapshot is a pg_snapshot: which transactions a query sees.
type Snapshot struct {
	// Next is xmax: no transaction from this ID on had ended. Running lists the earlier ones that had not.
	Next    uint64
	Running []uint64
}

// Snapshot takes a new snapshot.
func (s *Shard) Snapshot(ctx context.Context) (Snapshot, error) {
	return pg.Value[Snapshot](ctx, s.pool, `SELECT pg_current_snapshot()::text`)
}

// ScanText lets pgx scan a pg_snapshot's text form, which is xmin:xmax:xip,xip.
func (s *Snapshot) ScanText(text pgtype.Text) error {
	var ids []uint64
	for field := range strings.FieldsFuncSeq(text.String, func(r rune) bool { return r == ':' || r == ',' }) {
		id, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return fmt.Errorf("snapshot %q: %w", text.String, err)
		}
		ids = append(ids, id)
	}
	if len(ids) < 2 {
		return fmt.Errorf("snapshot %q is cut short", text.String)
	}
	s.Next, s.Running = ids[1], ids[2:]
	return nil
}

// Sees tells whether a committed transaction is visible. xid is the 32-bit ID that the WAL carries, so it is compared
// modulo 2^32. Running alone would not tell, since it omits the transactions from Next on.
func (s Snapshot) Sees(xid uint32) bool {
	age := int32(uint32(s.Next) - xid)
	return age > 0 && !slices.Contains(s.Running, s.Next-uint64(age))
}

// SeesAll tells whether every one of some committed transactions is visible.
func (s Snapshot) SeesAll(xids []uint32) bool {
	return !slices.ContainsFunc(xids, func(xid uint32) bool { return !s.Sees(xid) })
}
