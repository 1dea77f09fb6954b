package checkpoint

import (
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/broker"
)

// loseSlot is Lose for an era that has lost its slot and no commits. A view that was complete then lacks only the
// changes since the last heartbeat, unless it was waiting for a partition's rows, or has half of a transaction. That
// half may remove rows which the other half wrote again.
func (s *Source) loseSlot(view string) {
	until, lacksOnlyChanges := s.SlotLost[view]
	if !slices.Contains(s.Missing, view) {
		until, lacksOnlyChanges = s.Time, true
	}
	arriving := slices.ContainsFunc(s.Narrow[view], func(g NarrowGap) bool { return g.Lacks })
	s.Lose(view)
	if lacksOnlyChanges && !arriving && s.Unfinished == 0 {
		put(&s.SlotLost, view, until)
	}
}

// CompleteUntilSlotLost gives a time up to which an incomplete view has all that a source committed, if nothing but a
// lost slot keeps it from being complete. Otherwise it gives the zero time.
func (s Set) CompleteUntilSlotLost(view, source string) time.Time {
	until, lost := s.Freshness(source).Time, false
	for p, from := range s.Sources(source) {
		at, onlySlot := from.SlotLost[view]
		if !slices.Contains(s[p].Views, view) || slices.Contains(from.Missing, view) && !onlySlot {
			return time.Time{}
		}
		if onlySlot && at.Before(until) {
			until = at
		}
		lost = lost || onlySlot
	}
	if !lost {
		return time.Time{}
	}
	return until
}

// Reach tells whether the target has read every partition in use up to the end of its span.
func (s Set) Reach(spans []broker.Span) bool {
	count := s.partitions()
	for p := range count {
		if s[p] == nil || p >= len(spans) || s[p].Next < spans[p].Next {
			return false
		}
	}
	return count > 0
}
