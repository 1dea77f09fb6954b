package source

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
)

// samplingTime bounds SampleLeaves, since progress waits for it.
const samplingTime = time.Second

// Sample is what a leaf's first rows show.
type Sample struct {
	Empty bool
	// Kept is set if a row is older than a given snapshot. ALTER TABLE and TRUNCATE leave no such row behind, so any
	// rewrite since then was one that keeps the rows as they are, such as VACUUM FULL.
	Kept bool
}

// SampleLeaves looks at the first rows of each leaf, and returns the results by OID. It leaves out a leaf that it
// cannot read at once, or that has been rewritten again. since may be zero.
func (s *Shard) SampleLeaves(ctx context.Context, leaves []Leaf, since Snapshot) map[uint32]Sample {
	samples, started := map[uint32]Sample{}, time.Now()
	// Unlike Sees, this holds for a subtransaction too.
	horizon := uint32(slices.Min(append([]uint64{since.Next}, since.Running...)))
	for _, leaf := range leaves {
		if time.Since(started) > samplingTime {
			break
		}
		// A failure only means that the leaf is read by a backfill, which reports its own.
		if writers, err := s.firstWriters(ctx, leaf); err == nil {
			older := func(xid uint32) bool { return since.Next != 0 && int32(horizon-xid) > 0 }
			samples[leaf.OID] = Sample{Empty: len(writers) == 0, Kept: slices.ContainsFunc(writers, older)}
		}
	}
	return samples
}

// firstWriters returns the transactions that wrote a leaf's first rows.
func (s *Shard) firstWriters(ctx context.Context, leaf Leaf) ([]uint32, error) {
	tx, err := s.pool.BeginTx(ctx, pgx.TxOptions{BeginQuery: `BEGIN READ ONLY;
		SET LOCAL lock_timeout = '100ms'; SET LOCAL statement_timeout = '500ms'; SET LOCAL synchronize_seqscans = off;
		LOCK TABLE ONLY ` + leaf.Name + ` IN ACCESS SHARE MODE`})
	if err != nil {
		return nil, err
	}
	defer tx.Rollback(ctx) //nolint:errcheck // it only read
	return pg.Value[[]uint32](ctx, tx, `
		SELECT array(SELECT xmin::text::oid FROM ONLY `+leaf.Name+` LIMIT 20)
		WHERE $1::regclass::oid = $2 AND pg_relation_filenode($1::regclass) = $3`, leaf.Name, leaf.OID, leaf.File)
}
