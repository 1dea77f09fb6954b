package checkpoint

import (
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
)

// TenantGaps lists the tenants that an incomplete view may lack, so that a new tenant's schema
// costs a backfill of that schema and not of all.
type TenantGaps struct {
	// All is set if the view needs a backfill of the entire table as well.
	All bool `json:"all,omitempty"`
	// Gaps is by shard key.
	Gaps map[string]TenantGap `json:"gaps"`
}

// TenantGap ends with the sweep of a backfill that covers the tenant and began after Offset.
type TenantGap struct {
	Offset int64 `json:"offset"`
	// Problem is set while the tenant's table cannot be captured.
	Problem string `json:"problem,omitempty"`
}

// LoseTenants marks a view incomplete until the backfill that the source has queued for these tenants ends.
func (s *Source) LoseTenants(view string, keys []string, gap TenantGap) {
	if s.Tenants[view] == nil {
		put(&s.Tenants, view, &TenantGaps{All: slices.Contains(s.Missing, view), Gaps: map[string]TenantGap{}})
	}
	for _, key := range keys {
		s.Tenants[view].Gaps[key] = gap
	}
	s.markMissing(view)
	if len(s.Tenants[view].Gaps) > schema.MaxGapKeys {
		delete(s.Tenants, view)
		s.Lose(view)
	}
}

// ClearProblems notes that these tenants' tables can be captured again, or are gone.
func (s *Source) ClearProblems(view string, keys []string) {
	for key, gap := range s.tenantGaps(view) {
		if slices.Contains(keys, key) {
			s.Tenants[view].Gaps[key] = TenantGap{Offset: gap.Offset}
		}
	}
}

func (s *Source) tenantGaps(view string) map[string]TenantGap {
	if tenants := s.Tenants[view]; tenants != nil {
		return tenants.Gaps
	}
	return nil
}

func (s *Source) swept(view string, backfill *Backfill) {
	s.closeNarrowGaps(view, backfill)
	if backfill.Partitions != nil {
		return
	}
	allTenants, tenants := len(backfill.Keys) == 0, s.Tenants[view]
	if tenants == nil {
		if allTenants {
			s.markComplete(view)
		}
		return
	}
	maps.DeleteFunc(tenants.Gaps, func(key string, gap TenantGap) bool {
		return gap.Offset < backfill.Offset && (allTenants || slices.Contains(backfill.Keys, key))
	})
	tenants.All = tenants.All && !allTenants
	switch {
	case len(tenants.Gaps) > 0:
	case tenants.All:
		delete(s.Tenants, view)
	default:
		s.markComplete(view)
	}
}

// NeedsBackfill tells whether an incomplete view waits for a backfill of the entire table that has yet to begin.
func (s *Source) NeedsBackfill(view string) bool {
	tenants := s.Tenants[view]
	return s.Paused[view] == "" && !s.Filling(view, nil) && (tenants == nil || tenants.All)
}

// Filling tells whether a backfill is open that began after the view's last loss, and that covers these shard keys.
// No keys means the entire table.
func (s *Source) Filling(view string, keys []string) bool {
	return s.anyOpen(func(open *Backfill) bool {
		return open.covers(keys) && slices.Contains(open.Views, view)
	})
}

// Problem is why no backfill can make the view complete, or empty.
func (s *Source) Problem(view string) string {
	gaps := s.tenantGaps(view)
	for _, key := range lists.Keys(gaps) {
		if gaps[key].Problem != "" && s.Paused[view] == "" {
			return gaps[key].Problem
		}
	}
	return s.Paused[view]
}

// AwaitsQueued tells whether any partition waits for a backfill that a source has queued for a part of a table.
func (s Set) AwaitsQueued(source string) bool {
	for _, from := range s.Sources(source) {
		if len(from.Narrow) > 0 {
			return true
		}
		for _, tenants := range from.Tenants {
			for _, gap := range tenants.Gaps {
				if gap.Problem == "" {
					return true
				}
			}
		}
	}
	return false
}
