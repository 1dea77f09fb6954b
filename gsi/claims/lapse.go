package claims

import (
	"context"
	"slices"
	"time"

	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/telemetry"
)

const (
	// drainTimeout is how long a request waits for a table's open writers before it is refused.
	drainTimeout = time.Second
	drainSpacing = 10 * time.Millisecond

	cleanUpInterval = time.Minute
	cleanUpPage     = 1000
)

var cleanUpFailures = telemetry.Counter("claim_cleanup_failures_total",
	"Failed attempts to remove an index's expired claims.", "index")

// lapse removes claims that are released or past their deadline, once no write under them can still appear.
//
// An owner checks the deadline on its shard's clock, while it holds the table's write lock. So once each shard's
// clock has passed the deadline, and the writers of that moment have ended, every write under the claim is in the WAL.
// The store then only has to catch up. A shard's clock is only ever compared with the deadline, as the owner does.
func (s *Service) lapse(ctx context.Context, r *located, claims []store.Claim) error {
	if len(claims) == 0 {
		return nil
	}
	if err := s.outlast(ctx, r, claims); err != nil {
		return err
	}
	return r.index.DeleteClaims(ctx, claims)
}

// outlast returns once every write under the claims is in the index, and no other can follow.
func (s *Service) outlast(ctx context.Context, r *located, claims []store.Claim) error {
	// No write may begin under a released claim, so any moment after the release was seen will do for that.
	seen := time.Now()
	lateEnough := func(m moment) bool {
		return !slices.ContainsFunc(claims, func(c store.Claim) bool {
			return !m.clock.After(c.Deadline) && (!c.Released || m.asked.Before(seen))
		})
	}
	err := parallel.Each(r.index.Tables(), parallel.Unlimited, func(table string) error {
		return parallel.Each(source.ShardsOf(s.config, table), parallel.Unlimited, func(shard string) error {
			return s.awaitDrain(ctx, shard, table, lateEnough)
		})
	})
	if err != nil {
		return err
	}
	return r.at.CatchUp(ctx)
}

// moment is an instant at which a shard listed a table's writers. Its own clock read clock.
// The question was sent at asked, on this process's clock.
type moment struct{ clock, asked time.Time }

// drain tracks the latest moment whose writers of a table have all ended. A busy table is never without a writer,
// so it waits for those of one moment at a time, and remembers them from one request to the next.
type drain struct {
	drained, awaited moment
	// writers are the transactions that were open at the awaited moment.
	writers []string
}

// advance takes a new list of writers into account.
func (d drain) advance(asked time.Time, now source.Writers) drain {
	present := moment{now.At, asked}
	wasOpen := func(writer string) bool { return slices.Contains(d.writers, writer) }
	switch {
	case now.Prepared || slices.ContainsFunc(now.Running, wasOpen):
		return d
	case len(now.Running) == 0:
		return drain{drained: present, awaited: present}
	}
	return drain{drained: d.awaited, awaited: present, writers: now.Running}
}

// awaitDrain waits until the writers have ended that a shard's table had at a moment which is late enough.
func (s *Service) awaitDrain(ctx context.Context, shard, table string, lateEnough func(moment) bool) error {
	shared, _ := s.drains.LoadOrStore([2]string{shard, table}, &traffic.Shared[drain]{
		Spacing: drainSpacing,
		Ask: func(ctx context.Context, previous drain) (drain, error) {
			asked := time.Now()
			writers, err := s.finder.Shards[shard].Writers(ctx, s.config, table)
			return previous.advance(asked, writers), err // with an error, Shared keeps the previous value
		},
	})
	for started, since := time.Now(), (time.Time{}); ; since = time.Now() {
		switch reply, err := shared.(*traffic.Shared[drain]).Since(ctx, since); {
		case err != nil:
			return blame.On("shard "+shard, err)
		case lateEnough(reply.Value.drained):
			return nil
		case reply.Asked.Sub(started) > drainTimeout:
			return ErrReserved
		}
	}
}

// cleanUp lapses, in the background, the expired claims of the request's index whose keys nobody has asked for again.
// It runs at most once in cleanUpInterval, and leaves what it cannot lapse for the next time.
func (s *Service) cleanUp(r *located) {
	now := time.Now()
	last, ranBefore := s.cleanedUp.LoadOrStore(r.index, now)
	if ranBefore && (now.Sub(last.(time.Time)) < cleanUpInterval || !s.cleanedUp.CompareAndSwap(r.index, last, now)) {
		return
	}
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), cleanUpInterval)
		defer cancel()
		if err := s.lapseExpired(ctx, r); err != nil {
			cleanUpFailures.WithLabelValues(r.index.View.Name).Inc()
			s.log.Warn().Err(err).Str("index", r.index.View.Name).Msg("cannot remove expired claims; will try again")
		}
	}()
}

func (s *Service) lapseExpired(ctx context.Context, r *located) error {
	for {
		claims, err := r.index.ExpiredClaims(ctx, cleanUpPage)
		if err == nil {
			err = s.lapse(ctx, r, claims)
		}
		if err != nil || len(claims) < cleanUpPage {
			return err
		}
	}
}
