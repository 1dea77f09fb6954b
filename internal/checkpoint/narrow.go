package checkpoint

import (
	"slices"
	"time"

	"github.com/shardstream/shardstream/schema"
)

// NarrowGap is a gap that need not keep a view from saying "not found": a partition has come or gone, or only values
// have changed that decide nothing. The source has queued its backfill.
//
// If rows have arrived, the view is still complete as of the last progress record before the gap. So its freshness
// stands still for a moment, and a small partition is loaded with no answer refused. The view is incomplete only once
// its freshness has passed the gap.
type NarrowGap struct {
	// Offset is that of its record. Any backfill heals it that begins later and covers Keys, as does the one whose ID
	// is Backfill. That is 0 for a gap in values.
	Offset   int64    `json:"offset"`
	Keys     []string `json:"keys,omitempty"`
	Backfill int64    `json:"backfill,omitempty"`
	// Regions hold the view's rows that may be gone from the shard, or have old values.
	Regions schema.Regions `json:"regions,omitempty"`
	// Lacks is set while the view may lack rows that were committed after Through.
	Lacks   bool       `json:"lacks,omitempty"`
	Through schema.LSN `json:"through,omitempty"`
}

func (g NarrowGap) healedBy(backfill *Backfill) bool {
	own := backfill.Partitions != nil && backfill.Partitions.Backfill == g.Backfill
	return g.Offset < backfill.Offset && (own || backfill.covers(g.Keys))
}

// AddNarrowGap records a gap. With too many open, the view needs a backfill of the entire table instead.
func (s *Source) AddNarrowGap(view string, gap NarrowGap) {
	gap.Through = s.Through
	// The same gap can come twice, first where the stream found it and then where it was stored.
	known := slices.ContainsFunc(s.Narrow[view], func(g NarrowGap) bool {
		return g.Backfill != 0 && g.Backfill == gap.Backfill
	})
	switch {
	case len(s.Narrow[view]) >= schema.MaxGapKeys:
		s.Lose(view)
	case !known:
		put(&s.Narrow, view, append(s.Narrow[view], gap))
	}
}

func (s *Source) closeNarrowGaps(view string, backfill *Backfill) {
	left := slices.DeleteFunc(s.Narrow[view], func(g NarrowGap) bool { return g.healedBy(backfill) })
	if len(left) > 0 {
		s.Narrow[view] = left
	} else {
		delete(s.Narrow, view)
	}
}

// HasOldValues tells whether a view waits for a backfill of some columns' values.
func (s *Source) HasOldValues(view string) bool {
	return slices.ContainsFunc(s.Narrow[view], func(g NarrowGap) bool { return g.Backfill == 0 })
}

// HoldsProgress tells whether a progress record has to be ignored, because rows are arriving and freshness has stood
// still for less than limit. at is the record's time, which is zero unless it is a heartbeat.
func (s *Source) HoldsProgress(at time.Time, limit time.Duration) (holds bool) {
	for _, gaps := range s.Narrow {
		holds = holds || slices.ContainsFunc(gaps, func(g NarrowGap) bool { return g.Lacks && g.Through == s.Through })
	}
	if s.Held.IsZero() {
		s.Held = at
	}
	if holds && (at.IsZero() || at.Sub(s.Held).Abs() < limit) {
		return true
	}
	s.Held = time.Time{}
	return false
}

// Coverage is what a view's narrow gaps leave it able to say of a source.
type Coverage struct {
	// HasAllRows is set if the view has every row that was committed before its Freshness. Otherwise Paused is as in
	// Set.Complete.
	HasAllRows bool
	Paused     string
	// Arriving is set if it is known to lack rows that were committed since.
	Arriving bool

	pending, behind bool
	doubts          []schema.Regions
}

// Doubts tells whether the view's row with an identity may be gone from the shard, or have old values.
func (c Coverage) Doubts(identity string) bool {
	return slices.ContainsFunc(c.doubts, func(regions schema.Regions) bool { return regions.Holds(identity) })
}

// HasDoubts tells whether Doubts can be true.
func (c Coverage) HasDoubts() bool { return len(c.doubts) > 0 }

// Coverage is Complete for a reader that can use a view with narrow gaps.
func (s Set) Coverage(view, source string) Coverage {
	c := s.narrowGaps(view, source)
	c.HasAllRows, c.Paused = s.loaded(view, source)
	c.HasAllRows = c.HasAllRows && !c.behind
	return c
}

func (s Set) narrowGaps(view, source string) (c Coverage) {
	for _, from := range s.Sources(source) {
		for _, gap := range from.Narrow[view] {
			c.pending, c.Arriving = true, c.Arriving || gap.Lacks
			c.behind = c.behind || gap.Lacks && gap.Through != from.Through
			if !gap.Lacks && !slices.ContainsFunc(c.doubts, gap.Regions.Equal) {
				c.doubts = append(c.doubts, gap.Regions)
			}
		}
	}
	return c
}
