package verify

import (
	"cmp"
	"slices"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/verify/compare"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/conflict"
)

// Verdict is the outcome of Run.
type Verdict struct {
	// Rows counts the shards' rows that were compared with a target.
	Rows        int64        `json:"rows"`
	Seconds     float64      `json:"seconds"`
	Differences []Difference `json:"differences"`
	// Truncated names the views that have more differences than are listed.
	Truncated []string `json:"truncated"`
	// Busy counts the rows that changed too often to be compared.
	Busy int `json:"busy_rows"`
	// Duplicates are keys of unique indexes that the shards themselves have twice, which no repair can mend.
	Duplicates []store.Duplicates `json:"duplicates"`
	// Conflicts are rows that the shards disagree about, which no repair can mend either.
	Conflicts []conflict.Finding `json:"conflicts"`
	// Unverified lists what could not be compared, or repaired.
	Unverified []Remark `json:"unverified"`
	// Notes are about the tables that have nothing to compare: those that no shard has, or that a pattern left out.
	Notes []Remark `json:"notes"`
}

// Difference is a row that a target has wrong.
type Difference struct {
	Kind   compare.Kind `json:"kind"`
	Target string       `json:"target"`
	View   string       `json:"view"`
	Table  string       `json:"table"`
	// Shard is empty for an extra row, unless its key or the placement says whose it would be.
	Shard string `json:"shard"`
	// Key is the row's identity.
	Key      string `json:"key"`
	Repaired bool   `json:"repaired"`
}

// Remark is about a table, or if Target is set, about its views in one target.
type Remark struct {
	Table  string `json:"table"`
	Target string `json:"target,omitempty"`
	Reason string `json:"reason"`
}

// OK tells whether all was compared, and nothing is left wrong.
func (v *Verdict) OK() bool {
	return len(v.Duplicates)+len(v.Conflicts)+len(v.Unverified) == 0 &&
		!slices.ContainsFunc(v.Differences, func(d Difference) bool { return !d.Repaired })
}

func (v *Verdict) sort() {
	slices.SortFunc(v.Differences, func(a, b Difference) int {
		return cmp.Or(cmp.Compare(a.Target, b.Target), cmp.Compare(a.View, b.View), cmp.Compare(a.Key, b.Key))
	})
	slices.SortFunc(v.Conflicts, func(a, b conflict.Finding) int { return cmp.Compare(a.String(), b.String()) })
	for _, remarks := range [][]Remark{v.Unverified, v.Notes} {
		slices.SortStableFunc(remarks, func(a, b Remark) int { return cmp.Compare(a.Table, b.Table) })
	}
}
