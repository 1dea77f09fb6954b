package capture

import (
	"context"
)

// Postgres refuses a new partition while the default partition has rows that belong in it. So tools such as pg_partman
// delete those rows, add the partition and insert them again, all in one transaction. No query ever misses them, but a
// target that had applied the deletes would, and its lookups would be complete until it learnt of the partition.
//
// Such deletes are therefore not published. A gap takes their place, and its sweep removes any row that is really gone.

// mayBeMovingRows tells whether a delete may only be making room for a new partition. It costs a query for each
// transaction that deletes from a default partition, or fewer while the stream is behind, and one for any other leaf.
func (s *stream) mayBeMovingRows(ctx context.Context, r *relation) (bool, error) {
	// Postgres describes a relation again when it is attached, so one that is no default partition is asked once.
	if r.shape.RelKind != "p" || r.asDefault != nil && !r.asDefault.Is {
		return false, nil
	}
	if r.asDefault == nil || !r.asDefault.Seen.Sees(s.xid) {
		found, err := s.Shard.DefaultPartition(ctx, r.message.RelationID)
		if err == nil && found.Is && !found.Seen.Sees(s.xid) {
			if err := s.awaitVisible(ctx); err != nil {
				return false, err
			}
			found, err = s.Shard.DefaultPartition(ctx, r.message.RelationID)
		}
		if err != nil {
			return false, err
		}
		r.asDefault = &found
	}
	return r.asDefault.AttachedSince(s.xid), nil
}

// withholdDelete publishes a gap in place of a delete.
func (s *stream) withholdDelete(ctx context.Context, r *relation) error {
	s.notes.Emptied(r.shape.Name, tenantKeys(r.shape))
	return s.leafGap(ctx, r.shape, []uint32{r.message.RelationID}, true,
		"rows left the default partition as another partition was added")
}
