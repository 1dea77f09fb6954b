package checkpoint

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardstream/shardstream/schema"
)

// Set is a target's states, by partition. Whatever is read from the target afterwards is at least this fresh.
type Set map[int]*State

// Add parses a partition's stored state.
func (s Set) Add(partition int, data []byte) (err error) {
	s[partition], err = Parse(data)
	return err
}

// partitions counts those in use.
func (s Set) partitions() (count int) {
	for _, state := range s {
		count = max(count, state.Partitions)
	}
	return count
}

// Sources gives what each partition in use knows of a source, or nil if some partition has not heard from it.
func (s Set) Sources(source string) []*Source {
	var sources []*Source
	for p := range s.partitions() {
		if s[p] == nil || s[p].Sources[source] == nil {
			return nil
		}
		sources = append(sources, s[p].Sources[source])
	}
	return sources
}

// Freshness is how far a target has got with one source, in the partition where it is furthest behind.
// It is zero until every partition has heard from the source.
type Freshness struct {
	Era     uint64
	Through schema.LSN
	Beat    int64
	Time    time.Time
}

// Freshness takes the minimum over partitions.
func (s Set) Freshness(source string) Freshness {
	sources := s.Sources(source)
	if len(sources) == 0 {
		return Freshness{}
	}
	behind := slices.MinFunc(sources, func(a, b *Source) int {
		return cmp.Or(
			cmp.Compare(a.Highest.Era, b.Highest.Era), cmp.Compare(a.Through, b.Through), cmp.Compare(a.Beat, b.Beat))
	})
	oldest := slices.MinFunc(sources, func(a, b *Source) int { return a.Time.Compare(b.Time) })
	return Freshness{Era: behind.Highest.Era, Through: behind.Through, Beat: behind.Beat, Time: oldest.Time}
}

// Complete tells whether the view with this ID has all rows of a source, and no backfill is due to change any. If no
// backfill can make it complete, paused is the reason.
func (s Set) Complete(view, source string) (complete bool, paused string) {
	complete, paused = s.loaded(view, source)
	return complete && !s.narrowGaps(view, source).pending, paused
}

// loaded is Complete, apart from narrow gaps.
func (s Set) loaded(view, source string) (complete bool, paused string) {
	sources := s.Sources(source)
	complete = len(sources) > 0
	for p, from := range sources {
		complete = complete && slices.Contains(s[p].Views, view) && !slices.Contains(from.Missing, view)
		paused = cmp.Or(paused, from.Problem(view))
	}
	return complete, paused
}

// Sweeping tells whether a view may still have rows that an ended backfill did not find.
func (s Set) Sweeping(view string) bool {
	sweeps := func(open *Backfill) bool { return open.Ended && slices.Contains(open.Views, view) }
	for _, state := range s {
		for _, from := range state.Sources {
			if from.anyOpen(sweeps) {
				return true
			}
		}
	}
	return false
}

// Losses counts the times that the target may have missed changes of a source, summed over the partitions.
func (s Set) Losses(source string) (losses int) {
	for _, state := range s {
		if from := state.Sources[source]; from != nil {
			losses += from.Losses
		}
	}
	return losses
}

// Omit makes a view incomplete in this set, as if the consumer had never fed it.
func (s Set) Omit(view string) {
	for _, state := range s {
		state.Views = without(state.Views, view)
	}
}
