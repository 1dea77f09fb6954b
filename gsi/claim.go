package gsi

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/shardstream/shardstream/schema"
)

// A claim reserves a key of a unique index for one write by one owner. At most one owner ever commits, because:
//
//   - a key is granted only while it has neither an entry nor a claim, in an index that is whole;
//   - the stream ends a claim in the transaction that stores its owner's entry;
//   - otherwise it ends only by lapsing, once no write under it can be open or on its way (lapse.go);
//   - a rebuild hands the claims over before the new generation grants any (handover.go).

// The limits of a claim's life.
const (
	DefaultTTL = 10 * time.Second
	MaxTTL     = time.Hour
)

// Claim asks for a key, or gives it up.
type Claim struct {
	Index string
	Key   []string
	// Owner is the row that is to have the key: its shard key, then the rest of its row key.
	// For a local row it is the row key, and Shard is the row's shard.
	Owner []string
	Shard string
	TTL   time.Duration
	// After and MaxStaleness are as in a Query.
	After        []schema.Token
	MaxStaleness time.Duration
}

// Grant is a claim that succeeded.
type Grant struct {
	// Deadline is zero if the owner's row has the key already. Nothing may then be written under it.
	Deadline time.Time
	// New is false for a retry.
	New bool
}

// The reasons why a key is another owner's. One that is only reserved may yet come free.
var (
	ErrTaken    = errors.New("another row has the key")
	ErrReserved = errors.New("the key is reserved by a claim that has not lapsed")
)

// Incomplete refuses a claim in an index that cannot tell whether the key is free.
type Incomplete []Lag

func (Incomplete) Error() string { return "the index is loading or behind a shard" }

// claiming is a Claim at its key's store.
type claiming struct {
	Claim
	store      *watchedStore
	index      *indexState
	key, owner string
}

// Claim reserves a key. A retry by the same owner gets the same deadline.
func (f *Finder) Claim(ctx context.Context, claim Claim) (grant Grant, err error) {
	tokens, err := f.latestTokens(claim.After)
	if err != nil {
		return grant, err
	}
	started := time.Now()
	err = f.withClaim(ctx, claim, func(c *claiming, since time.Time) error {
		if err := f.awaitTokens(ctx, c.store, c.index.definition, tokens); err != nil {
			return err
		}
		_, lagging, err := c.store.standing(ctx, c.index.definition, since, started, c.MaxStaleness)
		if err != nil {
			return c.store.named(err)
		}
		if len(lagging) > 0 {
			return Incomplete(lagging)
		}
		if err := f.checkOwner(ctx, c, false); err != nil {
			return err
		}
		f.tidy(c.store, c.index)
		grant, err = f.claim(ctx, c)
		return err
	})
	return grant, err
}

func (f *Finder) claim(ctx context.Context, c *claiming) (Grant, error) {
	for caughtUp := false; ; {
		seen, err := c.try(ctx)
		if err != nil {
			return Grant{}, err
		}
		own := slices.IndexFunc(seen.claims, func(r reservation) bool { return r.owner == c.owner && r.live })
		switch {
		case !seen.granted.IsZero():
			return Grant{Deadline: seen.granted, New: true}, nil
		case slices.ContainsFunc(seen.rows, func(id string) bool { return id != c.owner }):
			return Grant{}, ErrTaken
		case (len(seen.rows) > 0 || own >= 0) && !caughtUp:
			// The owner may have used that claim, or given the key up, in a write that is still on its way.
			caughtUp, err = true, f.catchUp(ctx, c.store, c.index.definition)
			if err == nil {
				err = f.checkOwner(ctx, c, true)
			}
		case len(seen.rows) > 0:
			return Grant{}, nil
		case own >= 0:
			return Grant{Deadline: seen.claims[own].deadline}, nil
		case slices.ContainsFunc(seen.claims, func(r reservation) bool { return r.live }):
			return Grant{}, ErrReserved
		default:
			err = f.lapse(ctx, c.store, c.index, seen.claims)
		}
		if err != nil {
			return Grant{}, err
		}
	}
}

// Release lets the owner's claim lapse early, if it has one. A deadline that is given narrows it to that grant.
// It is safe after any outcome, since the claim lapses only once the writes that have begun are indexed.
func (f *Finder) Release(ctx context.Context, claim Claim, deadline time.Time) error {
	return f.withClaim(ctx, claim, func(c *claiming, _ time.Time) error { return c.release(ctx, deadline) })
}

// withClaim works at the key's store, in the generation that holds the index's claims.
func (f *Finder) withClaim(ctx context.Context, claim Claim, work func(*claiming, time.Time) error) error {
	if len(claim.Owner) == 0 {
		return bad("no owner was given")
	}
	if claim.Shard != "" && f.shards[claim.Shard] == nil {
		return bad("the owner is on shard %.30q; there are %q", claim.Shard, f.config.ShardNames())
	}
	if err := cmp.Or(checkValues(claim.Key), checkValues(claim.Owner)); err != nil {
		return err
	}
	return f.withIndex(ctx, claim.Index, func(d *definition, since time.Time) error {
		key, store, err := f.locate(d, claim.Key)
		if err != nil {
			return err
		}
		if err := store.claimants.enter(); err != nil {
			return err
		}
		defer store.claimants.leave()
		c := &claiming{Claim: claim, store: store, key: string(key), owner: claim.ownerID()}
		if !d.Unique {
			since = time.Now() // a rebuild may just have made it so
		}
		if c.index, err = store.index(ctx, d, since); err != nil {
			return store.named(err)
		}
		if !d.Unique {
			return bad("index %s takes no claims: set unique: true on it, and run `shardstream rebuild gsi`", claim.Index)
		}
		if err = work(c, since); !errors.Is(err, errNotHandedOver) {
			return err
		}
		if err := f.handOver(ctx, claim.Index); err != nil {
			return err
		}
		return work(c, since)
	})
}
