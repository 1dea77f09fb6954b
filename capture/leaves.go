package capture

import (
	"slices"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// leafChanges compares the leaves of two shapes of one relation.
type leafChanges struct {
	old, now *source.Shape
	before   map[uint32]source.Leaf
	samples  map[uint32]source.Sample
}

func newLeafChanges(old, now *source.Shape, samples map[uint32]source.Sample) leafChanges {
	c := leafChanges{old, now, make(map[uint32]source.Leaf, len(old.Leaves)), samples}
	for _, leaf := range old.Leaves {
		c.before[leaf.OID] = leaf
	}
	return c
}

// toSample lists the leaves whose rows can show that a change to them needs no backfill. Sampling may run out of time,
// so the attached ones come first: lookups wait for those, and one migration can rewrite hundreds of the others.
func toSample(survey *source.Survey) []source.Leaf {
	var attached, rewritten []source.Leaf
	for name, now := range survey.Shapes {
		old := survey.Tracked[name].Shape
		if old == nil || old.OID != now.OID {
			continue
		}
		c := newLeafChanges(old, now, nil)
		for _, leaf := range now.Leaves {
			if c.attached(leaf) {
				attached = append(attached, leaf)
			} else if c.rewritten(leaf) {
				rewritten = append(rewritten, leaf)
			}
		}
	}
	return append(attached, rewritten...)
}

// attached tells whether a leaf may have brought rows that were never streamed.
func (c leafChanges) attached(leaf source.Leaf) bool {
	earlier, known := c.before[leaf.OID]
	return known && earlier.Attached != leaf.Attached || !known && !leaf.CreatedInPlace
}

// rewritten tells whether a leaf may have been rewritten by ALTER TABLE.
func (c leafChanges) rewritten(leaf source.Leaf) bool {
	earlier, known := c.before[leaf.OID]
	if !known {
		return leaf.File != leaf.OID // a table's first file is named after it
	}
	return leaf.File != earlier.File && !c.samples[leaf.OID].Kept
}

// tableRewritten tells whether the table may have been rewritten for a change of its columns, which spares no leaf that
// it has at the time.
func (c leafChanges) tableRewritten() bool {
	spared := func(leaf source.Leaf) bool {
		_, known := c.before[leaf.OID]
		return known && !c.attached(leaf) && !c.rewritten(leaf)
	}
	return slices.ContainsFunc(c.now.Leaves, c.rewritten) && !slices.ContainsFunc(c.now.Leaves, spared)
}

// mayHaveBeenUnlogged tells whether a leaf could have had writes that are not in the WAL.
//
// Postgres refuses to make a published table unlogged, but not a partition of one, and the only trace is that ALTER
// TABLE rewrote it. Such a rewrite replaces the TOAST table and every row. VACUUM FULL, CLUSTER and TRUNCATE keep the
// first, if there is one, and pg_repack's is marked as Leaf.Repacked.
func (c leafChanges) mayHaveBeenUnlogged(leaf source.Leaf) bool {
	keptToast := leaf.Toast != 0 && leaf.Toast == c.before[leaf.OID].Toast
	return c.now.RelKind == "p" && c.rewritten(leaf) && !keptToast && !leaf.Repacked
}

// drift returns what the changes call for. If explained is set, rewrites call for nothing.
func (c leafChanges) drift(explained bool) (d partitionDrift) {
	staying := map[uint32]bool{}
	var arrived []source.Leaf
	for _, leaf := range c.now.Leaves {
		_, known := c.before[leaf.OID]
		staying[leaf.OID] = !c.attached(leaf)
		doubtful, hasRows := !explained && c.mayHaveBeenUnlogged(leaf), !c.samples[leaf.OID].Empty
		switch {
		case c.attached(leaf) || !known && doubtful:
			if hasRows {
				arrived = append(arrived, leaf)
			}
		case doubtful:
			d.replace(c.now.Region(leaf), hasRows)
		}
	}
	for _, leaf := range c.old.Leaves {
		if !staying[leaf.OID] {
			d.replace(c.old.Region(leaf), false)
		}
	}
	for _, leaf := range arrived {
		if region := c.now.Region(leaf); slices.ContainsFunc(d.replaced, func(r schema.Region) bool {
			return len(r) == 0 || r.Equal(region)
		}) {
			d.lacks = true // it is read as a part of that region
		} else {
			d.added = append(d.added, leaf.OID)
		}
	}
	return d
}
