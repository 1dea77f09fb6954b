package sink

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/shardstream/shardstream/schema"
)

// Standing is a target's ledgers, by partition. Whatever is read from the target afterwards is at least this fresh.
type Standing map[int]*Ledger

// ReadStanding reads a target's checkpoints.
func ReadStanding(ctx context.Context, target Target) (Standing, error) {
	checkpoints, err := target.Checkpoints(ctx)
	if err != nil {
		return nil, err
	}
	standing := Standing{}
	for _, checkpoint := range checkpoints {
		if standing[checkpoint.Partition], err = ParseLedger(checkpoint.Ledger); err != nil {
			return nil, err
		}
	}
	return standing, nil
}

// Freshness is how far a target has got with one source in the partition where it is furthest behind.
// It is zero until every partition has heard from the source.
type Freshness struct {
	Era     uint64
	Through schema.LSN
	Beat    int64
	Time    time.Time
}

// accounts gives the source's account in each partition in use, or nil if one lacks it.
func (s Standing) accounts(source string) []*Account {
	count := 0
	for _, ledger := range s {
		count = max(count, ledger.Partitions)
	}
	var accounts []*Account
	for p := range count {
		if s[p] == nil || s[p].Sources[source] == nil {
			return nil
		}
		accounts = append(accounts, s[p].Sources[source])
	}
	return accounts
}

// Freshness takes the minimum over partitions.
func (s Standing) Freshness(source string) Freshness {
	accounts := s.accounts(source)
	if len(accounts) == 0 {
		return Freshness{}
	}
	behind := slices.MinFunc(accounts, func(a, b *Account) int {
		return cmp.Or(cmp.Compare(a.Highest.Era, b.Highest.Era), cmp.Compare(a.Through, b.Through), cmp.Compare(a.Beat, b.Beat))
	})
	oldest := slices.MinFunc(accounts, func(a, b *Account) int { return a.Time.Compare(b.Time) })
	return Freshness{Era: behind.Highest.Era, Through: behind.Through, Beat: behind.Beat, Time: oldest.Time}
}

// Whole tells whether a view has all rows of a source. If no backfill can make it so, paused gives the reason.
func (s Standing) Whole(view View, source string) (whole bool, paused string) {
	id, accounts := view.ID(), s.accounts(source)
	whole = len(accounts) > 0
	for p, account := range accounts {
		whole = whole && slices.Contains(s[p].Views, id) && !slices.Contains(account.Missing, id)
		paused = cmp.Or(paused, account.problem(id))
	}
	return whole, paused
}
