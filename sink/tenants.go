package sink

import (
	"maps"
	"slices"

	"github.com/shardstream/shardstream/schema"
)

// TenantGaps narrows a missing view to the tenants that it may lack, so that a new tenant's schema
// costs a backfill of that schema and not of all.
type TenantGaps struct {
	// All is set if the view needs a backfill of the whole table as well.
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

// loseTenants marks a view missing until the backfill that the source has queued for these tenants.
func (a *Account) loseTenants(view string, keys []string, gap TenantGap) {
	if a.Tenants == nil {
		a.Tenants = map[string]*TenantGaps{}
	}
	if a.Tenants[view] == nil {
		a.Tenants[view] = &TenantGaps{All: slices.Contains(a.Missing, view), Gaps: map[string]TenantGap{}}
	}
	for _, key := range keys {
		a.Tenants[view].Gaps[key] = gap
	}
	a.miss(view)
	if len(a.Tenants[view].Gaps) > schema.MaxGapKeys {
		delete(a.Tenants, view)
		a.lose(view)
	}
}

// clearProblems notes that tenants' tables can be captured again, or are gone.
func (a *Account) clearProblems(view string, keys []string) {
	if tenants := a.Tenants[view]; tenants != nil {
		for key, gap := range tenants.Gaps {
			if slices.Contains(keys, key) {
				tenants.Gaps[key] = TenantGap{Offset: gap.Offset}
			}
		}
	}
}

// swept closes the gaps that a finished backfill covers.
func (a *Account) swept(view string, open *OpenBackfill) {
	wholeTable, tenants := len(open.Keys) == 0, a.Tenants[view]
	if tenants == nil {
		if wholeTable {
			a.unmiss(view)
		}
		return
	}
	maps.DeleteFunc(tenants.Gaps, func(key string, gap TenantGap) bool {
		return gap.Offset < open.Offset && (wholeTable || slices.Contains(open.Keys, key))
	})
	tenants.All = tenants.All && !wholeTable
	switch {
	case len(tenants.Gaps) > 0:
	case tenants.All:
		delete(a.Tenants, view)
	default:
		a.unmiss(view)
	}
}

// needsBackfill tells whether a missing view waits for a backfill of the whole table that has yet to begin.
func (a *Account) needsBackfill(view string) bool {
	tenants := a.Tenants[view]
	return a.Paused[view] == "" && !a.loading(view) && (tenants == nil || tenants.All)
}

// problem is why no backfill can make the view complete, or empty.
func (a *Account) problem(view string) string {
	if tenants := a.Tenants[view]; tenants != nil && a.Paused[view] == "" {
		for _, key := range slices.Sorted(maps.Keys(tenants.Gaps)) {
			if problem := tenants.Gaps[key].Problem; problem != "" {
				return problem
			}
		}
	}
	return a.Paused[view]
}

// loadingTenants tells whether any partition waits for a backfill that a source has queued for some tenants.
func (s Standing) loadingTenants(source string) bool {
	for _, account := range s.accounts(source) {
		for _, tenants := range account.Tenants {
			for _, gap := range tenants.Gaps {
				if gap.Problem == "" {
					return true
				}
			}
		}
	}
	return false
}
