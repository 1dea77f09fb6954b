// Package checkpoint is the content of a target's checkpoints: for each Kafka partition, the offset that the target has
// reached, and for each source shard, how fresh and how complete the target's views are.
//
// The consumer loop in package sink updates a State as it reads, and the target stores it with its rows.
// Lookups, status and every wait read the stored states as a Set.
package checkpoint

import (
	"encoding/json"
	"fmt"
	"slices"
)

const format = 1

// State is what a target knows of one partition. Its JSON is a sink.Checkpoint's Ledger.
type State struct {
	Format int `json:"format"`
	// Next is the offset after the last record covered. Last is the Checksum of that record, or 0.
	Next int64  `json:"next"`
	Last uint32 `json:"last"`
	// Rewind is how far before Next a restart must read to find the first piece of a large value that is unfinished.
	Rewind int64 `json:"rewind,omitempty"`
	// Partitions is how many partitions the pipeline uses. It is 0 until the first progress record.
	Partitions int `json:"partitions"`
	// Views are the IDs of the views that the consumer feeds. Each has had every record since it joined this list.
	Views   []string           `json:"views"`
	Sources map[string]*Source `json:"sources"`
}

// New is the state of a target that starts reading at an offset.
func New(next int64) *State {
	return &State{Format: format, Next: next, Sources: map[string]*Source{}}
}

// Parse reads what JSON or Parts.Join wrote.
func Parse(data []byte) (*State, error) {
	var stored struct {
		State
		joinedParts
	}
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, fmt.Errorf("checkpoint: %w", err)
	}
	state := &stored.State
	if state.Format == partsFormat {
		return stored.state(state)
	}
	if state.Format != format {
		return nil, fmt.Errorf("a checkpoint has format %d and this build reads %d: upgrade shardstream",
			state.Format, partsFormat)
	}
	return state, nil
}

// JSON is the stored form.
func (s *State) JSON() []byte {
	data, _ := json.Marshal(s) // fails only for a time past the year 9999, which JSON cannot have brought in
	return data
}

// SetViews replaces the list of views. A view that joins it has missed the earlier records, so it needs a backfill.
// viewsOf lists the views that hold rows of a source.
func (s *State) SetViews(ids []string, viewsOf func(source string) []string) {
	for name, source := range s.Sources {
		for _, id := range s.Views {
			if !slices.Contains(ids, id) {
				source.Losses++
				source.Forget(id)
			}
		}
		for _, id := range viewsOf(name) {
			if !slices.Contains(s.Views, id) {
				source.Lose(id)
				source.Unfilled = append(source.Unfilled, id)
			}
		}
	}
	s.Views = slices.Clone(ids)
}

// AddView adds the view of a table whose first record has just been read. The view may lack the table's earlier rows,
// but has missed no record, so this does not count among the Losses.
func (s *State) AddView(id string, viewsOf func(source string) []string) {
	for name, source := range s.Sources {
		if slices.Contains(viewsOf(name), id) {
			source.markMissing(id)
			source.Unfilled = append(source.Unfilled, id)
		}
	}
	s.Views = append(s.Views, id)
}

// LoseViews marks those of the views incomplete that the state lists, for every source. It tells whether that changed
// anything.
func (s *State) LoseViews(ids []string) (changed bool) {
	for _, source := range s.Sources {
		for _, id := range ids {
			_, onlySlotLost := source.SlotLost[id]
			if slices.Contains(s.Views, id) && (onlySlotLost || !slices.Contains(source.Missing, id)) {
				source.Lose(id)
				changed = true
			}
		}
	}
	return changed
}
