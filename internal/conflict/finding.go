package conflict

import (
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
)

// Kind is what is wrong with the rows of a Finding.
type Kind string

const (
	// Collision is an identity that two shards both hold and own. Targets keep one of the two rows.
	Collision Kind = "collision"
	// Misplaced is a row whose shard key the placement gives to another shard.
	Misplaced Kind = "misplaced"
	// DifferingCopy is a copy of a reference table that differs from the captured one.
	DifferingCopy Kind = "differing_copy"
)

// maxExamples is how many identities a Finding names.
const maxExamples = 3

// Finding is one kind of conflict in one table, between two shards.
type Finding struct {
	Kind  Kind   `json:"kind"`
	Table string `json:"table"`
	// Shard holds the rows, or the copy that differs.
	Shard string `json:"shard"`
	// Other holds the same identities, is where the placement puts the rows, or has the captured copy.
	Other string `json:"other"`
	// Count is how many rows were found, or 0 if they were not counted. AtLeast is set if there may be more.
	Count   int64 `json:"count"`
	AtLeast bool  `json:"at_least,omitempty"`
	// Examples are the identities of a few of the rows.
	Examples []string `json:"examples,omitempty"`
	// PerSchema is set for a table with a schema for each tenant, and Replicated for a reference table whose copies the
	// pipeline writes. Each changes the fix that String suggests.
	PerSchema  bool `json:"per_schema,omitempty"`
	Replicated bool `json:"replicated,omitempty"`
}

// Add counts a row.
func (f *Finding) Add(identity string) {
	f.Count++
	if len(f.Examples) < maxExamples && !slices.Contains(f.Examples, identity) {
		f.Examples = append(f.Examples, identity)
	}
}

// String gives the cause and then the fix. It shows keys, so it is for a command's output and must not be logged.
func (f Finding) String() string {
	switch f.Kind {
	case Collision:
		fix := "if each shard numbers its own rows, give the table `local: true`, " +
			"or a shard_key that names the tenant; otherwise delete the rows from the shard that should not have them"
		if f.PerSchema {
			fix = "drop or rename the tenant's schema on the shard that should not have it"
		}
		return fmt.Sprintf(
			"table %s: %s and %s both hold %s with the same identity%s, and targets keep only one of each: %s",
			f.Table, f.Shard, f.Other, f.rows(), f.examples(), fix)
	case Misplaced:
		fix := "correct the placement or move the rows; if the shard_key does not name the tenant, " +
			"choose one that does, or give the table `local: true`"
		if f.PerSchema {
			fix = "correct the placement, or move the tenant's schema"
		}
		return fmt.Sprintf("table %s: %s holds %s%s that the placement gives to %s: %s",
			f.Table, f.Shard, f.rows(), f.examples(), f.Other, fix)
	default:
		where := ""
		if f.Count > 0 {
			where = " in " + f.rows() + f.examples()
		}
		fix := "if each shard has its own rows, replace `reference` with `local: true`; " +
			"otherwise make the copies equal, or add `replicate: true` to have them overwritten from " + f.Other
		if f.Replicated {
			fix = fmt.Sprintf("write the table only on %s, and run `shardstream backfill --table %s` "+
				"to overwrite the other copies",
				f.Other, f.Table)
		}
		return fmt.Sprintf("table %s: the copy on %s differs%s from the one on %s, which is the only one captured: %s",
			f.Table, f.Shard, where, f.Other, fix)
	}
}

func (f Finding) rows() string {
	rows := fmt.Sprintf("%d rows", f.Count)
	if f.Count == 1 {
		rows = "1 row"
	}
	if f.AtLeast {
		return "at least " + rows
	}
	return rows
}

func (f Finding) examples() string {
	if len(f.Examples) == 0 {
		return ""
	}
	return " (such as " + lists.Join(f.Examples, ", ", func(identity string) string {
		return fmt.Sprintf("%.80q", identity)
	}) + ")"
}
