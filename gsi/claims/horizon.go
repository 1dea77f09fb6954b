package claims

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/shardstream/shardstream/gsi/lookup"
	"github.com/shardstream/shardstream/gsi/store"
)

// horizonStep is how far a horizon is put beyond the deadline that needs it. A steady flow of claims thus costs the
// shards one write in that time, and a loss of claims is waited out for that much longer.
const horizonStep = 2 * time.Second

// horizon is the time up to which this process knows the shards to cover an index's deadlines.
type horizon struct {
	unixMilli atomic.Int64
	extending *semaphore.Weighted
}

// acquireWithinHorizon is acquire, but hands out only a claim that the horizon covered while the store still had it.
// Whoever finds the claim lost therefore reads a horizon that covers it.
func (s *Service) acquireWithinHorizon(ctx context.Context, r *located) (Grant, error) {
	known, found := s.horizons.Load(r.Index)
	if !found {
		known, _ = s.horizons.LoadOrStore(r.Index, &horizon{extending: semaphore.NewWeighted(1)})
	}
	h := known.(*horizon)
	for {
		covered := h.unixMilli.Load()
		grant, err := s.acquire(ctx, r)
		if err != nil || grant.Deadline.UnixMilli() <= covered {
			return grant, err
		}
		if err := h.extend(ctx, r.index, grant.Deadline); err != nil {
			return Grant{}, err
		}
		if held, err := r.index.Holds(ctx, r.at.Key, r.ownerID, grant.Deadline); held || err != nil {
			return grant, err
		}
	}
}

func (h *horizon) extend(ctx context.Context, ix *store.Index, deadline time.Time) error {
	if err := h.extending.Acquire(ctx, 1); err != nil {
		return err
	}
	defer h.extending.Release(1)
	if deadline.UnixMilli() <= h.unixMilli.Load() {
		return nil
	}
	until := deadline.Add(horizonStep)
	err := ix.ExtendHorizon(ctx, until)
	if err == nil {
		h.unixMilli.Store(until.UnixMilli())
	}
	return err
}

// endDoubt lets a store that may have lost claims grant again, once all of them would have lapsed.
func (s *Service) endDoubt(ctx context.Context, r *located) error {
	doubt, err := r.index.Doubt(ctx)
	if err != nil || doubt.Released {
		return err
	}
	err = ErrReserved
	if !doubt.Live {
		err = s.outlast(ctx, r, []store.Claim{doubt.Claim})
	}
	if errors.Is(err, ErrReserved) {
		return Incomplete(lookup.Loading(s.config, r.index.Tables(), "store "+r.at.Store.ShortName+
			" has lost claims, whose owners may write until "+doubt.Deadline.UTC().Format(time.RFC3339)))
	} else if err != nil {
		return err
	}
	return r.index.EndDoubt(ctx, doubt)
}
