package sink

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/shardstream/shardstream/schema"
)

const ledgerFormat = 1

// Ledger is what a target knows of one partition. It is stored in the partition's Checkpoint.
type Ledger struct {
	Format int `json:"format"`
	// Next is the offset after the last record covered, and Last a checksum of that record, or 0.
	Next int64  `json:"next"`
	Last uint32 `json:"last"`
	// Rewind is how far before Next the first piece of an unfinished value lies.
	Rewind int64 `json:"rewind,omitempty"`
	// Partitions is how many partitions the pipeline uses, once a progress record has told.
	Partitions int `json:"partitions"`
	// Views are the IDs of the views that have been given every record since they were listed.
	Views   []string            `json:"views"`
	Sources map[string]*Account `json:"sources"`
}

// Account is a Ledger's part for one source.
type Account struct {
	// Highest is the last position accepted. Anything at or below it is a repeat.
	Highest schema.Position `json:"highest"`
	// All that the source committed before Through has been applied. That is all before its heartbeat
	// number Beat, and all before Time.
	Through schema.LSN `json:"through"`
	Beat    int64      `json:"beat"`
	Time    time.Time  `json:"time,omitzero"`
	// Missing lists the views that may lack rows of this source until a backfill ends.
	Missing []string `json:"missing,omitempty"`
	// Unfilled lists the missing views that have never been whole.
	Unfilled []string `json:"unfilled,omitempty"`
	// Losses counts the times that a view became missing.
	Losses int `json:"losses,omitempty"`
	// Paused gives, for a missing view that no backfill could mend, the reason.
	Paused map[string]string `json:"paused,omitempty"`
	// Tenants has the missing views that have gaps of single tenants.
	Tenants map[string]*TenantGaps `json:"tenants,omitempty"`
	// Open holds the backfills that have begun and not been swept, by id.
	Open map[int64]*OpenBackfill `json:"open,omitempty"`
}

// OpenBackfill is a begin record as this consumer accepted it.
type OpenBackfill struct {
	Offset int64    `json:"offset"`
	Table  string   `json:"table"`
	Keys   []string `json:"keys,omitempty"`
	Moving bool     `json:"moving,omitempty"`
	Views  []string `json:"views"`
}

// ParseLedger reads a Checkpoint's Ledger.
func ParseLedger(data []byte) (*Ledger, error) {
	ledger := &Ledger{}
	if err := json.Unmarshal(data, ledger); err != nil {
		return nil, fmt.Errorf("checkpoint: %w", err)
	}
	if ledger.Format != ledgerFormat {
		return nil, fmt.Errorf("a checkpoint has format %d and this build reads %d: upgrade shardstream", ledger.Format, ledgerFormat)
	}
	return ledger, nil
}

// NewLedger is the ledger of a target that starts reading at an offset.
func NewLedger(next int64) *Ledger {
	return &Ledger{Format: ledgerFormat, Next: next, Sources: map[string]*Account{}}
}

// JSON is what ParseLedger reads.
func (l *Ledger) JSON() []byte {
	data, _ := json.Marshal(l) // fails only for a time past the year 9999, which JSON cannot have brought in
	return data
}

// track makes the ledger follow exactly these views. Those that it has not followed so far are missing.
func (l *Ledger) track(ids []string, expected func(source string) []string) {
	for source, account := range l.Sources {
		for _, id := range l.Views {
			if !slices.Contains(ids, id) {
				account.Losses++
				account.forget(id)
			}
		}
		for _, id := range expected(source) {
			if !slices.Contains(l.Views, id) {
				account.lose(id)
				account.Unfilled = append(account.Unfilled, id)
			}
		}
	}
	l.Views = slices.Clone(ids)
}

// adopt follows one more view from here on. It has lost nothing, but may lack earlier rows.
func (l *Ledger) adopt(id string, expected func(source string) []string) {
	for source, account := range l.Sources {
		if slices.Contains(expected(source), id) {
			account.miss(id)
			account.Unfilled = append(account.Unfilled, id)
		}
	}
	l.Views = append(l.Views, id)
}

// lose marks a view missing. A backfill that began earlier can no longer make it whole.
func (a *Account) lose(view string) {
	a.Losses++
	a.miss(view)
	a.abandonBackfills(view)
	if tenants := a.Tenants[view]; tenants != nil {
		tenants.All = true
	}
}

// forget leaves a view with nothing to wait for.
func (a *Account) forget(view string) {
	a.abandonBackfills(view)
	a.unmiss(view)
	delete(a.Paused, view)
}

func (a *Account) abandonBackfills(view string) {
	for id, open := range a.Open {
		if open.Views = without(open.Views, view); len(open.Views) == 0 {
			delete(a.Open, id)
		}
	}
}

func (a *Account) miss(view string) {
	if !slices.Contains(a.Missing, view) {
		a.Missing = append(a.Missing, view)
	}
}

func (a *Account) unmiss(view string) {
	delete(a.Tenants, view)
	a.Missing, a.Unfilled = without(a.Missing, view), without(a.Unfilled, view)
}

func (a *Account) unfilled(views []*view) bool {
	return len(a.Unfilled) > 0 && !slices.ContainsFunc(views, func(v *view) bool { return !slices.Contains(a.Unfilled, v.id) })
}

func (a *Account) pause(view, reason string) {
	a.lose(view)
	if a.Paused == nil {
		a.Paused = map[string]string{}
	}
	a.Paused[view] = reason
}

// resume ends a pause. That counts as a loss, since only now can a backfill be asked for.
func (a *Account) resume(view string) {
	if a.Paused[view] != "" {
		a.Losses++
		delete(a.Paused, view)
	}
}

// loading tells whether a backfill under way will make the view whole.
func (a *Account) loading(view string) bool {
	for _, open := range a.Open {
		if len(open.Keys) == 0 && !open.Moving && slices.Contains(open.Views, view) {
			return true
		}
	}
	return false
}

func (a *Account) reloading(table string) bool {
	for _, open := range a.Open {
		if open.Table == table {
			return true
		}
	}
	return false
}

// enter moves to a later era. The views stay whole only if all that this partition accepted is still history.
func (a *Account) enter(era uint64, start schema.Era, views []string) {
	if era != a.Highest.Era+1 {
		start = schema.Era{} // the eras in between are unknown
	}
	whole := start.Drained || a.Highest.Commit < start.Fork
	switch {
	case start.Fork == 0:
		a.Highest, a.Through = schema.Position{}, 0
	case !whole:
		// The partition has all that came before the fork, so a replay of that must not step rows back.
		a.Highest = schema.Position{Commit: start.Fork - 1, Ordinal: math.MaxUint64}
	}
	a.Highest.Era, a.Through, a.Beat = era, min(a.Through, start.Fork), 0
	// Capture starts its open backfills again, unless the shard forgot them with the lost history.
	for _, view := range views {
		interrupted := false
		for _, open := range a.Open {
			interrupted = interrupted || slices.Contains(open.Views, view)
		}
		if !whole || interrupted {
			a.lose(view)
		}
	}
}

func without(list []string, item string) []string {
	return slices.DeleteFunc(list, func(s string) bool { return s == item })
}
