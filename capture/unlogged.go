package capture

import (
	"slices"

	"github.com/shardstream/shardstream/internal/source"
)

// Postgres refuses to make a published table unlogged, but not a partition of one. A partition that was unlogged for a
// while between two surveys has writes that are not in the WAL, and the only trace is that ALTER TABLE rewrote it.
//
// Such a rewrite replaces the partition's TOAST table. VACUUM FULL, CLUSTER and TRUNCATE keep it, and pg_repack's is
// marked as Leaf.Repacked. For a partition that has no TOAST table, all rewrites look alike.

// doubtfulLeaves counts the partitions that may have been unlogged since the old shape.
func doubtfulLeaves(old, now *source.Shape) (count int) {
	if now.RelKind != "p" {
		return 0
	}
	before := make(map[uint32]source.Leaf, len(old.Leaves))
	for _, leaf := range old.Leaves {
		before[leaf.OID] = leaf
	}
	for _, leaf := range now.Leaves {
		earlier, known := before[leaf.OID]
		if !known {
			earlier.File = leaf.OID // a table's first file is named after it
		}
		keptToast := leaf.Toast != 0 && leaf.Toast == earlier.Toast
		if leaf.File != earlier.File && !keptToast && !leaf.Repacked {
			count++
		}
	}
	return count
}

// explainsRewrite tells whether doubtful partitions are what a change of columns leaves, which rewrites all of them.
func explainsRewrite(now *source.Shape, doubtful int, wrong, renamed []string) bool {
	changed := func(column string) bool { return !slices.Contains(renamed, column) }
	return doubtful == len(now.Leaves) && slices.ContainsFunc(wrong, changed)
}
