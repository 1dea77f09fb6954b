package checkpoint

import (
	"math"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
)

// Source is what a target knows of one source shard in one partition.
type Source struct {
	// Highest is the last position accepted. A record at or below it is a duplicate.
	Highest schema.Position `json:"highest"`
	// Unfinished is the commit LSN of a transaction that may have more records to come, or 0. Truncated is that of the
	// last one that truncated a table.
	Unfinished schema.LSN `json:"unfinished,omitempty"`
	Truncated  schema.LSN `json:"truncated,omitempty"`
	// Through, Beat and Time come from the last progress record. The target has applied every transaction that the
	// shard committed before the LSN Through, before its heartbeat number Beat, and before Time.
	Through schema.LSN `json:"through"`
	Beat    int64      `json:"beat"`
	Time    time.Time  `json:"time,omitzero"`
	// Missing lists the incomplete views: they may lack rows of this source until a backfill ends.
	Missing []string `json:"missing,omitempty"`
	// Unfilled lists the incomplete views that have never been complete.
	Unfilled []string `json:"unfilled,omitempty"`
	// Losses counts the times that a view has come to need a backfill.
	Losses int `json:"losses,omitempty"`
	// SlotLost has the incomplete views that lack only the changes which a lost slot took, each with the time up to
	// which it has all.
	SlotLost map[string]time.Time `json:"slot_lost,omitempty"`
	// Paused has the reason for each incomplete view that no backfill could complete.
	Paused map[string]string `json:"paused,omitempty"`
	// Tenants has the incomplete views for which it is known which tenants they may lack.
	Tenants map[string]*TenantGaps `json:"tenants,omitempty"`
	// Narrow has each view's gaps that leave it complete but for some rows or values.
	Narrow map[string][]NarrowGap `json:"narrow,omitempty"`
	// Held is the time of the first heartbeat that HoldsProgress has held back.
	Held time.Time `json:"held,omitzero"`

	// Open has, by ID, the backfills whose begin record has been read and whose sweep has not been applied.
	Open map[int64]*Backfill `json:"open,omitempty"`
}

// Backfill is an open backfill.
type Backfill struct {
	// Offset is that of its begin record. Its sweep removes the rows whose version is lower.
	Offset int64    `json:"offset"`
	Table  string   `json:"table"`
	Keys   []string `json:"keys,omitempty"`
	Moving bool     `json:"moving,omitempty"`
	// Views are the IDs of the views that it fills.
	Views []string `json:"views"`
	// Partitions is set for a backfill of some partitions only. It has no Schema.
	Partitions *schema.BeginPartitions `json:"partitions,omitempty"`
	// Ended is set once its sweep record has been read, in a target that then sweeps the views in steps.
	Ended bool `json:"ended,omitempty"`
}

// covers tells whether it publishes every row that has one of the shard keys. No keys means every row.
func (b *Backfill) covers(keys []string) bool {
	omits := func(key string) bool { return !slices.Contains(b.Keys, key) }
	return b.Partitions == nil && !b.Moving && (len(b.Keys) == 0 || len(keys) > 0 && !slices.ContainsFunc(keys, omits))
}

// Lose marks a view incomplete. A backfill that began earlier may have passed the lost rows, so it no longer counts.
func (s *Source) Lose(view string) {
	s.Losses++
	s.markMissing(view)
	s.abandonBackfills(view)
	if tenants := s.Tenants[view]; tenants != nil {
		tenants.All = true
	}
}

// Forget removes all that is recorded of a view, so that it counts as complete.
func (s *Source) Forget(view string) {
	s.abandonBackfills(view)
	s.markComplete(view)
	delete(s.Paused, view)
}

func (s *Source) abandonBackfills(view string) {
	delete(s.Narrow, view)
	for id, open := range s.Open {
		open.Views = without(open.Views, view)
		if len(open.Views) == 0 {
			delete(s.Open, id)
		}
	}
}

func (s *Source) markMissing(view string) {
	delete(s.SlotLost, view)
	s.Missing = lists.AppendNew(s.Missing, view)
}

func (s *Source) markComplete(view string) {
	delete(s.SlotLost, view)
	delete(s.Tenants, view)
	s.Missing, s.Unfilled = without(s.Missing, view), without(s.Unfilled, view)
}

// Pause marks a view incomplete, and keeps the consumer from asking for a backfill of it.
func (s *Source) Pause(view, reason string) {
	s.Lose(view)
	put(&s.Paused, view, reason)
}

// Resume ends a pause. That counts as a loss, since only now can a backfill be asked for.
func (s *Source) Resume(view string) {
	if s.Paused[view] != "" {
		s.Losses++
		delete(s.Paused, view)
	}
}

// Begin records an open backfill.
func (s *Source) Begin(id int64, backfill *Backfill) { put(&s.Open, id, backfill) }

// End notes that an open backfill has published all of its rows, and that only its sweep is left to apply.
func (s *Source) End(id int64) {
	backfill := s.Open[id]
	backfill.Ended = true
	for _, view := range backfill.Views {
		for i, gap := range s.Narrow[view] {
			s.Narrow[view][i].Lacks = gap.Lacks && !gap.healedBy(backfill)
		}
	}
}

// Close notes that an open backfill's sweep has been applied, and closes the gaps that it covers.
func (s *Source) Close(id int64) {
	backfill := s.Open[id]
	delete(s.Open, id)
	for _, view := range backfill.Views {
		s.swept(view, backfill)
	}
}

// SweptInSteps is Close for one view, unless the view has been lost since its sweep began.
func (s *Source) SweptInSteps(view string, id int64, backfill *Backfill) {
	if s.Open[id] != backfill || !slices.Contains(backfill.Views, view) {
		return
	}
	s.swept(view, backfill)
	backfill.Views = without(backfill.Views, view)
	if len(backfill.Views) == 0 {
		delete(s.Open, id)
	}
}

// Backfilling tells whether rows of a backfill of the table may still come.
func (s *Source) Backfilling(table string) bool {
	return s.anyOpen(func(open *Backfill) bool { return open.Table == table && !open.Ended })
}

func (s *Source) anyOpen(matches func(*Backfill) bool) bool {
	for _, open := range s.Open {
		if matches(open) {
			return true
		}
	}
	return false
}

// EnterEra moves to a later era, as after a failover. The views stay complete only if every change that this partition
// has accepted is still in the shard's history.
func (s *Source) EnterEra(era uint64, start schema.Era, views []string) {
	if era != s.Highest.Era+1 {
		start = schema.Era{} // the eras in between are unknown
	}
	intact := start.Drained || s.Highest.Commit < start.Fork
	switch {
	case start.Fork == 0:
		s.Highest, s.Through = schema.Position{}, 0
	case !intact:
		// The partition has all that came before the fork, so a replay of that must not bring back older rows.
		s.Highest = schema.Position{Commit: start.Fork - 1, Ordinal: math.MaxUint64}
	}
	s.Highest.Era, s.Through, s.Beat = era, min(s.Through, start.Fork), 0
	for _, view := range views {
		// An open backfill may have been lost with the shard's history, so the view must be able to ask for another.
		fills := func(open *Backfill) bool { return !open.Ended && slices.Contains(open.Views, view) }
		switch {
		case start.SlotLost:
			s.loseSlot(view)
		case !intact || s.anyOpen(fills):
			s.Lose(view)
		}
	}
}

func without(list []string, item string) []string {
	return slices.DeleteFunc(list, func(s string) bool { return s == item })
}

// put sets a key of a map that may be nil, as one that JSON left out is.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}
