package gsi

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/source"
)

const (
	// drainPatience is how long a claim waits for open writers before it is refused.
	drainPatience = time.Second
	drainSpacing  = 10 * time.Millisecond

	tidyInterval = time.Minute
	tidyPage     = 1000
)

// lapse removes claims that are past their deadline or released, once nothing can come of them.
//
// The owner checks the deadline on its shard's clock, when it holds the table's write lock. So when each
// shard's clock has passed the deadline, and the writers of that moment have ended, every write under the
// claim is in the WAL. The store then only has to catch up. No two clocks are compared.
func (f *Finder) lapse(ctx context.Context, store *watchedStore, index *indexState, claims []reservation) error {
	if len(claims) == 0 {
		return nil
	}
	seen := time.Now()
	err := f.eachSource(index.view.Table, func(shard *watchedShard) error {
		return shard.awaitDrain(ctx, index.view.Table, func(m moment) bool {
			return !slices.ContainsFunc(claims, func(r reservation) bool {
				return !m.clock.After(r.deadline) && (!r.released || m.asked.Before(seen))
			})
		})
	})
	if err == nil {
		err = f.catchUp(ctx, store, index.definition)
	}
	if err != nil {
		return err
	}
	return store.forget(ctx, index.view, claims)
}

// moment is a time on the shard's clock, and no earlier than asked on this process's.
type moment struct{ clock, asked time.Time }

// drain finds the latest moment whose writers of a table have all ended. It remembers the writers
// from one request to the next, so it gets there on a table that is never without one.
type drain struct {
	shared[moment]
	drained, awaited moment
	writers          []string
}

func (d *drain) advance(asked time.Time, now source.Writers) moment {
	if now.Prepared || slices.ContainsFunc(now.Running, func(id string) bool { return slices.Contains(d.writers, id) }) {
		return d.drained
	}
	d.drained, d.awaited, d.writers = d.awaited, moment{now.At, asked}, now.Running
	if len(d.writers) == 0 {
		d.drained = d.awaited
	}
	return d.drained
}

func (w *watchedShard) awaitDrain(ctx context.Context, table string, lateEnough func(moment) bool) error {
	d := &drain{shared: shared[moment]{spacing: drainSpacing}}
	d.ask = func(ctx context.Context) (moment, error) {
		asked := time.Now()
		writers, err := w.Writers(ctx, w.config, table)
		if err != nil {
			return moment{}, err
		}
		return d.advance(asked, writers), nil
	}
	known, _ := w.drains.LoadOrStore(table, d)
	for started, since := time.Now(), (time.Time{}); ; since = time.Now() {
		switch drained, err := known.(*drain).since(ctx, since); {
		case err != nil:
			return w.named(err)
		case lateEnough(drained.value):
			return nil
		case drained.asked.Sub(started) > drainPatience:
			return ErrReserved
		}
	}
}

// tidy now and then lapses the claims that nobody has come back for. Those that it cannot are left for the next time.
func (f *Finder) tidy(store *watchedStore, index *indexState) {
	now, last := time.Now().UnixNano(), index.tidied.Load()
	if time.Duration(now-last) < tidyInterval || !index.tidied.CompareAndSwap(last, now) {
		return
	}
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), tidyInterval)
		defer cancel()
		for {
			rows, _ := store.db.Query(ctx, store.selectReservations(index.view)+` WHERE deadline < now() LIMIT $1`, tidyPage)
			claims, err := pgx.CollectRows(rows, scanReservation)
			if err != nil || f.lapse(ctx, store, index, claims) != nil || len(claims) < tidyPage {
				return
			}
		}
	}()
}
