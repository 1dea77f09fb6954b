package capture

import (
	"context"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/credit"
	"github.com/shardstream/shardstream/internal/retry"
)

// shownWait is how long a backfill waits for credit before status says so.
const shownWait = time.Second

// chunkLimits is the most that a chunk aims for.
func (s *session) chunkLimits() (rows, bytes int) {
	rows = s.Config.Backfill.ChunkRows
	if rate := s.Config.Backfill.RowsPerSecond; rate > 0 {
		rows = min(rows, max(1, rate/4))
	}
	return rows, s.shardBudget(16<<20, 512<<10, 2<<20)
}

// takeCredit waits until the targets that answer lookups have room for another chunk, and sizes the scanner's next read
// to fit. It gives nil if the deadline passes first, so that the rest of the queue gets its turn.
func (j *job) takeCredit(ctx context.Context, until time.Time) (*credit.Chunk, error) {
	rows, bytes := j.session.chunkLimits()
	for {
		taken, awaited, err := j.account.Take(ctx, rows*credit.RowCost+bytes, shownWait)
		if err != nil {
			return nil, err
		}
		if taken != nil {
			j.Cursor.WaitsFor = nil
			j.scanner.Resize(min(rows, taken.Size/credit.RowCost), min(bytes, taken.Size))
			return taken, nil
		}
		if !slices.Equal(awaited, j.Cursor.WaitsFor) {
			j.Cursor.WaitsFor = awaited
			err = j.save(ctx, false)
		}
		if err != nil || time.Now().After(until) || j.givesWay() {
			return nil, err
		}
	}
}

// cost is the credit that publishing the chunk uses.
func (c *chunk) cost() int { return len(c.data) + len(c.ends)/3*credit.RowCost }

// awaitMove waits, up to a deadline, while the coordinator of a move holds its copy.
func (j *job) awaitMove(ctx context.Context, until time.Time) error {
	return retry.Poll(ctx, slowMarker, func() (bool, error) {
		if !j.Moving || !time.Now().Before(until) {
			return true, nil
		}
		held, err := j.session.Shard.CopyHeld(ctx, j.ID)
		return !held, err
	})
}
