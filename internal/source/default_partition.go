package source

import "context"

// DefaultPartition says whether a leaf takes the rows that fit no other partition, and when the others last changed.
type DefaultPartition struct {
	// Is is set if the leaf is a default partition, or is below one.
	Is bool
	// Attached is the latest transaction that created or attached a partition beside it.
	Attached uint32
	// Seen is the snapshot that this was read under.
	Seen Snapshot
}

// DefaultPartition reads that of a leaf. An xmin that seems to lie in the future is from before a wraparound.
func (s *Shard) DefaultPartition(ctx context.Context, leaf uint32) (d DefaultPartition, err error) {
	err = s.pool.QueryRow(ctx, `
		SELECT count(*) > 0, pg_current_snapshot()::text,
		       coalesce((array_agg(i.xmin::text::bigint ORDER BY age(i.xmin) < 0, age(i.xmin)))[1], 0)
		FROM pg_partition_ancestors($1::oid::regclass) JOIN pg_partitioned_table ON partdefid = relid
		JOIN pg_inherits i ON inhparent = partrelid`, leaf).Scan(&d.Is, &d.Seen, &d.Attached)
	return d, err
}

// AttachedSince tells whether a transaction may have added a partition beside the leaf. It is also true if a later one
// did, because the catalogue does not say to which transaction a subtransaction belongs.
func (d DefaultPartition) AttachedSince(xid uint32) bool { return d.Is && int32(d.Attached-xid) >= 0 }
