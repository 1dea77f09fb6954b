package reshard

import (
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/source"
)

// history is what a move has seen of the migrations on one shard. It is stored on that shard, so a restore takes it
// back together with the tables, and a lost control database leaves it alone.
//
// A migration such as ALTER ... USING price * 100 must reach each row once. It reaches the rows that a shard owns when
// it runs there, so a key that changes hands between two shards' migrations gets it twice or never. The tables can
// look alike all the while, and so can the rows, once they have been copied again. So each shard counts the rewrites of
// each column, and keys change hands only between shards whose counts are equal.
type history struct {
	// Move is the move that last looked, and Since the one in which the counting began.
	Move  int64 `json:"move"`
	Since int64 `json:"since"`
	// Anchor is the OID of the table that holds the history. A restore from a dump changes it, and all other OIDs too.
	Anchor uint32 `json:"anchor"`
	// Tables keeps the entry of a table that has gone, in case another takes its name.
	Tables map[string]tableHistory `json:"tables"`
	// Ledgers has the versions that each ledger listed when the counting began.
	Ledgers map[string][]string `json:"ledgers"`
}

type tableHistory struct {
	Shape *source.Shape `json:"shape"`
	// Columns likewise keeps the names that have gone.
	Columns map[string]columnHistory `json:"columns"`
}

type columnHistory struct {
	Number int16 `json:"number"`
	// Rewrites counts the times that the values under this name were converted or replaced with no changes in the WAL.
	Rewrites int `json:"rewrites,omitempty"`
}

// effect is what a migration calls for. A greater one includes the lesser.
type effect int

const (
	noEffect effect = iota
	// mustVerify is for a change of columns that keeps the values, but may have had a replica write others.
	mustVerify
	mustCopyAgain
)

// advance brings the history up to the shard's present tables, and returns the effect on each.
func (h *history) advance(anchor uint32, shapes []*source.Shape) map[string]effect {
	effects, earlier, restored := map[string]effect{}, h.Tables, anchor != h.Anchor
	h.Anchor, h.Tables = anchor, map[string]tableHistory{}
	maps.Copy(h.Tables, earlier)
	for _, shape := range shapes {
		old, known := earlier[shape.Name]
		for _, renamed := range earlier {
			if !known && !restored && renamed.Shape.OID == shape.OID {
				old, known = renamed, true
			}
		}
		now := tableHistory{Shape: shape, Columns: map[string]columnHistory{}}
		maps.Copy(now.Columns, old.Columns)
		if known && !restored {
			effects[shape.Name] = max(now.countRewrites(old), partitionsEffect(old.Shape, shape))
		} else {
			for _, c := range shape.Columns {
				now.Columns[c.Name] = columnHistory{c.Number, old.Columns[c.Name].Rewrites}
			}
			effects[shape.Name] = mustVerify
		}
		h.Tables[shape.Name] = now
	}
	return effects
}

// countRewrites fills in the columns of t, which follows old.
func (t tableHistory) countRewrites(old tableHistory) (found effect) {
	if len(t.Shape.Columns) != len(old.Shape.Columns) {
		found = mustVerify
	}
	replaced, rewritten := t.Shape.OID != old.Shape.OID, wasRewritten(old.Shape, t.Shape)
	for _, c := range t.Shape.Columns {
		past, named := old.Columns[c.Name]
		before := old.Shape.ColumnByNumber(c.Number)
		if !named && before != nil && !replaced {
			past = old.Columns[before.Name]
		}
		altered := before == nil || before.Altered != c.Altered
		converted := before != nil && (altered && rewritten || !c.PrintsLike(before))
		switch {
		case c.Generated != "": // each shard computes its own
		case replaced || named && past.Number != c.Number || converted:
			past.Rewrites, found = past.Rewrites+1, mustCopyAgain
		case altered || !slices.Equal(before.Labels, c.Labels):
			found = max(found, mustVerify)
		}
		t.Columns[c.Name] = columnHistory{c.Number, past.Rewrites}
	}
	return found
}

// wasRewritten tells whether every leaf that the table has kept is in a new file.
func wasRewritten(old, now *source.Shape) (rewritten bool) {
	before := leavesByOID(old)
	for _, leaf := range now.Leaves {
		earlier, kept := before[leaf.OID]
		if kept && earlier.File == leaf.File {
			return false
		}
		rewritten = rewritten || kept
	}
	return rewritten
}

// partitionsEffect finds the partitions that were dropped, detached or attached. Their rows leave or join an owner's
// table or a copy, and the stream has no changes for that.
func partitionsEffect(old, now *source.Shape) effect {
	before := leavesByOID(old)
	for _, leaf := range now.Leaves {
		earlier, kept := before[leaf.OID]
		if kept && earlier.Attached != leaf.Attached || !kept && !leaf.CreatedInPlace {
			return mustCopyAgain
		}
		delete(before, leaf.OID)
	}
	if len(before) > 0 {
		return mustCopyAgain
	}
	return noEffect
}

func leavesByOID(shape *source.Shape) map[uint32]source.Leaf {
	leaves := make(map[uint32]source.Leaf, len(shape.Leaves))
	for _, leaf := range shape.Leaves {
		leaves[leaf.OID] = leaf
	}
	return leaves
}

// aheadOf names a column of the table that has been rewritten more often here than in another history, or is empty.
func (h *history) aheadOf(other *history, table string) string {
	ours, theirs := h.Tables[table], other.Tables[table]
	if ours.Shape == nil {
		return ""
	}
	for _, c := range ours.Shape.Columns {
		if ours.Columns[c.Name].Rewrites > theirs.Columns[c.Name].Rewrites {
			return c.Name
		}
	}
	return ""
}
