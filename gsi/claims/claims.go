// Package claims keeps the keys of a unique index unique across shards, although the index is asynchronous.
//
// A claim reserves a key for one write by one row, its owner. At most one owner ever commits, because:
//
//   - a key is granted only while it has neither an entry nor a claim, in an index that is complete, or that lacks
//     only changes which were made under claims (lookup.Location.ClaimsCover);
//   - the index's writer ends a claim in the very transaction that stores its owner's entry;
//   - otherwise a claim ends only by lapsing, once no write under it can be open or on its way (lapse.go);
//   - a rebuild transfers the claims before the new generation grants any (store.Store.TransferClaims);
//   - a store that has lost claims grants none until they would all have lapsed (horizon.go).
//
// Read claims.go first. The claims are kept beside the index's entries, by package store.
package claims

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/gsi/lookup"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
)

// The limits of a claim's life.
const (
	DefaultTTL = 10 * time.Second
	MaxTTL     = time.Hour
)

// Request asks for a claim, or for its release.
type Request struct {
	Index string
	Key   []string
	// Owner is the row that is to have the key: its shard key, then the rest of its row key.
	// For a local row it is the row key, and Shard is the row's shard.
	Owner []string
	Shard string
	// Table is the owner's. It may be empty unless the index has several.
	Table string
	TTL   time.Duration
	// After and MaxStaleness are as in a lookup.Query.
	After        []schema.Token
	MaxStaleness time.Duration
}

// Grant is the answer to a request that succeeded.
type Grant struct {
	// Deadline is zero if the owner's row has the key already. Nothing may then be written under it.
	Deadline time.Time
	// New is false for a repeated request.
	New bool
}

// The reasons why a key is another owner's. One that is only reserved may yet come free.
var (
	ErrTaken    = errors.New("another row has the key")
	ErrReserved = errors.New("the key is reserved by a claim that has not lapsed")
)

// Incomplete refuses a claim in an index that cannot tell whether the key is free.
type Incomplete []lookup.Lag

func (Incomplete) Error() string { return "the index is loading or behind a shard" }

// Service grants and releases claims. It is safe for concurrent use.
type Service struct {
	config *config.Config
	finder *lookup.Finder
	log    zerolog.Logger
	// waiting has a queue for each store.
	waiting map[string]*traffic.Queue
	// transferring admits one transfer of claims at a time.
	transferring *semaphore.Weighted
	// drains has a *traffic.Shared[drain] for each shard and table.
	drains sync.Map
	// cleanedUp has the time.Time of each *store.Index's last cleanUp.
	cleanedUp sync.Map
	// horizons has a *horizon for each index's name.
	horizons sync.Map
}

// New reaches the stores and the shards through the finder.
func New(cfg *config.Config, finder *lookup.Finder, log zerolog.Logger) *Service {
	s := &Service{
		config: cfg, finder: finder, log: log, waiting: map[string]*traffic.Queue{},
		transferring: semaphore.NewWeighted(1),
	}
	for name := range cfg.GSI.Stores {
		s.waiting[name] = &traffic.Queue{What: "claims in store " + name, Limit: cfg.API.MaxWaiting}
	}
	return s
}

// located is a Request at its key's store.
type located struct {
	Request
	at    *lookup.Location
	index *store.Index
	// ownerID is as in store.Claim. Table is never empty here.
	ownerID string
}

// Claim reserves a key. If the same owner repeats the request, it gets the same deadline.
func (s *Service) Claim(ctx context.Context, request Request) (grant Grant, err error) {
	tokens, err := s.finder.CheckTokens(request.After)
	if err != nil {
		return grant, err
	}
	started := time.Now()
	err = s.atStore(ctx, request, func(r *located) error {
		lagging, err := r.at.Await(ctx, tokens, started, r.MaxStaleness)
		if err != nil {
			return err
		}
		if len(lagging) > 0 && !r.at.ClaimsCover(ctx, started, r.MaxStaleness) {
			return Incomplete(lagging)
		}
		if err := s.checkOwner(ctx, r, false); err != nil {
			return err
		}
		s.cleanUp(r)
		grant, err = s.acquireWithinHorizon(ctx, r)
		return err
	})
	return grant, err
}

// acquire tries for the key until it is granted, or is known to be another owner's.
func (s *Service) acquire(ctx context.Context, r *located) (Grant, error) {
	for caughtUp := false; ; {
		seen, err := r.index.TryClaim(ctx, store.Attempt{Key: r.at.Key, Owner: r.ownerID, Given: r.Key, TTL: r.TTL})
		own := slices.IndexFunc(seen.Claims, func(c store.Claim) bool { return c.Owner == r.ownerID && c.Live })
		switch {
		case err != nil:
		case !seen.Granted.IsZero():
			return Grant{Deadline: seen.Granted, New: true}, nil
		case seen.EntriesLost:
			return Grant{}, Incomplete(lookup.Loading(s.config, r.index.Tables(), ""))
		case slices.ContainsFunc(seen.EntryIDs, func(id string) bool { return id != r.ownerID }):
			return Grant{}, ErrTaken
		case seen.InDoubt:
			err = s.endDoubt(ctx, r)
		case (len(seen.EntryIDs) > 0 || own >= 0) && !caughtUp:
			// This looks like a repeated request. But the owner may have used its claim, or given the key up,
			// in a write that has yet to reach the index.
			caughtUp = true
			if err = r.at.CatchUp(ctx); err == nil {
				err = s.checkOwner(ctx, r, true)
			}
		case len(seen.EntryIDs) > 0:
			return Grant{}, nil
		case own >= 0:
			return Grant{Deadline: seen.Claims[own].Deadline}, nil
		case slices.ContainsFunc(seen.Claims, func(c store.Claim) bool { return c.Live }):
			return Grant{}, ErrReserved
		default:
			err = s.lapse(ctx, r, seen.Claims)
		}
		if err != nil {
			return Grant{}, err
		}
	}
}

// Release lets the owner's claim lapse early, if it has one. Unless the deadline is zero, the claim must have that one.
// It is safe whatever became of the write, since a claim lapses only once the writes that have begun are indexed.
func (s *Service) Release(ctx context.Context, request Request, deadline time.Time) error {
	return s.atStore(ctx, request, func(r *located) error {
		return r.index.ReleaseClaim(ctx, r.at.Key, r.ownerID, deadline)
	})
}

// atStore runs work at the key's store, in the generation that is served.
// If that has yet to get its claims from the one before, it transfers them and runs work again.
func (s *Service) atStore(ctx context.Context, request Request, work func(*located) error) error {
	switch badValue := lookup.CheckKeys(request.Key, request.Owner); {
	case len(request.Owner) == 0:
		return lookup.BadQuery("no owner was given")
	case request.Shard != "" && s.finder.Shards[request.Shard] == nil:
		return lookup.BadQueryf("the owner is on shard %.30q; there are %q", request.Shard, s.config.ShardNames())
	case badValue != nil:
		return badValue
	}
	return s.finder.AtKey(ctx, request.Index, request.Key, func(at *lookup.Location) error {
		if err := s.waiting[at.Store.ShortName].Enter(); err != nil {
			return err
		}
		defer s.waiting[at.Store.ShortName].Leave()
		ix, err := at.Index(ctx)
		if err != nil {
			return err
		}
		if !ix.Unique {
			return lookup.BadQueryf(
				"index %s takes no claims: set unique: true on it, and run `shardstream rebuild gsi`", request.Index)
		}
		r := &located{Request: request, at: at, index: ix}
		if r.Table, err = s.ownersTable(r); err != nil {
			return err
		}
		r.ownerID = ix.OwnerPrefix(r.Table) + request.entryID()
		if err := work(r); !errors.Is(err, store.ErrNotTransferred) {
			return err
		}
		if err := s.transfer(ctx, r); err != nil {
			return err
		}
		return work(r)
	})
}

func (s *Service) transfer(ctx context.Context, r *located) error {
	if s.transferring.Acquire(ctx, 1) != nil {
		return store.ErrNotTransferred
	}
	defer s.transferring.Release(1)
	return r.at.Store.TransferClaims(ctx, r.Index)
}
