package gsi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

const (
	handoverPatience = time.Minute
	handoverPoll     = 10 * time.Millisecond
)

// part is one store's share of one generation of an index.
type part struct {
	*definition
	store   *Store
	serving bool
	claims  string
}

// movedClaim is a claim on its way to another generation.
type movedClaim struct {
	Owner    string
	Given    []string
	Deadline time.Time
	Released bool
}

// handOver moves an index's claims to the generation that is served, whose stores and normaliser may differ.
//
// The old generation is sealed, its claims are read, and each new store takes its share and opens in one
// transaction. Every step can be repeated, so the first claim after the swap does it, or else the rebuild
// before it drops the old generation, and either may be killed.
func handOver(ctx context.Context, stores []*Store, index string) error {
	parts, err := survey(ctx, stores, index)
	if err != nil {
		return err
	}
	var served *definition
	for _, p := range parts {
		if p.serving && (served == nil || p.view.Generation > served.view.Generation) {
			served = p.definition
		}
	}
	heirs := slices.DeleteFunc(slices.Clone(parts), func(p part) bool {
		return served == nil || p.view.Generation != served.view.Generation || !p.Unique || p.claims != claimsAwaited
	})
	if len(heirs) == 0 {
		return nil
	}
	var claims []movedClaim
	offsets := map[int]int64{}
	for _, old := range parts {
		if old.view.Generation >= served.view.Generation || !old.Unique {
			continue
		}
		sealed, err := old.seal(ctx, offsets)
		if err != nil {
			return old.store.named(err)
		}
		if old.view.Table == served.view.Table && slices.Equal(old.Columns, served.Columns) {
			claims = append(claims, sealed...)
		}
	}
	for _, heir := range heirs {
		if err := heir.inherit(ctx, claims, offsets); err != nil {
			return heir.store.named(err)
		}
	}
	return nil
}

func survey(ctx context.Context, stores []*Store, index string) (parts []part, err error) {
	for _, store := range stores {
		recorded, err := pg.All[struct {
			View   sink.View
			Claims string
		}](ctx, store.db, store.schema.SQL(`SELECT view, claims FROM {schema}.indexes WHERE view ->> 'name' = $1`), index)
		if err != nil && !pg.Missing(err) { // a store that is being added has no schema yet
			return nil, store.named(err)
		}
		for _, r := range recorded {
			d, err := store.define(r.View)
			if err != nil {
				return nil, err
			}
			parts = append(parts, part{d, store, r.View.Serving, r.Claims})
		}
	}
	return parts, nil
}

// advance moves the claims to their next state, after the statements that are queued, and apart from any grant.
func (p part) advance(ctx context.Context, from, to string, queued *pgx.Batch) error {
	var batch pgx.Batch
	batch.Queue(durably)
	batch.Queue(`SELECT pg_advisory_xact_lock(hashtextextended($1, 0))`, p.view.Nonce)
	batch.QueuedQueries = append(batch.QueuedQueries, queued.QueuedQueries...)
	batch.Queue(p.store.schema.SQL(`UPDATE {schema}.indexes SET claims = $3 WHERE nonce = $1 AND claims = $2`), p.view.Nonce, from, to)
	return pg.WithoutValues(p.store.db.SendBatch(ctx, &batch).Close())
}

// seal ends the grants, and gives the claims. It then raises offsets to the store's own.
func (p part) seal(ctx context.Context, offsets map[int]int64) ([]movedClaim, error) {
	if err := p.advance(ctx, claimsOpen, claimsSealed, &pgx.Batch{}); err != nil {
		return nil, err
	}
	claims, err := pg.All[movedClaim](ctx, p.store.db, `SELECT owner, given, deadline, released FROM `+p.store.claims(p.view))
	if err != nil && !pg.Missing(err) { // it is dropped only once every heir has opened
		return nil, err
	}
	standing, err := managed.ReadCheckpoints(ctx, p.store)
	for partition, ledger := range standing {
		offsets[partition] = max(offsets[partition], ledger.Next)
	}
	return claims, err
}

// inherit first gets as far in the log as the old stores were: a claim that they had ended is now an entry, which this one may lack.
func (p part) inherit(ctx context.Context, claims []movedClaim, offsets map[int]int64) error {
	if err := p.store.awaitOffsets(ctx, offsets); err != nil {
		return err
	}
	var inserts pgx.Batch
	for _, c := range claims {
		key, err := p.storedKey(c.Given)
		if err != nil {
			return err
		}
		if p.holds(key) {
			inserts.Queue(`INSERT INTO `+p.store.claims(p.view)+` AS c SELECT $1, $2, $3, $4, $5`+p.store.inClaimsState(p.view, claimsAwaited)+`
				ON CONFLICT (key, owner) DO UPDATE SET deadline = greatest(c.deadline, excluded.deadline), released = c.released AND excluded.released`,
				string(key), c.Owner, c.Given, c.Deadline, c.Released)
		}
	}
	return p.advance(ctx, claimsAwaited, claimsOpen, &inserts)
}

func (s *Store) awaitOffsets(ctx context.Context, offsets map[int]int64) error {
	for {
		standing, err := managed.ReadCheckpoints(ctx, s)
		behind := false
		for partition, next := range offsets {
			behind = behind || next > 0 && (standing[partition] == nil || standing[partition].Next < next)
		}
		if err != nil || !behind {
			return err
		}
		if retry.Sleep(ctx, handoverPoll) != nil {
			return errors.New("it must catch up with the other stores before it can take over claims; is `shardstream run` running the gsi role?")
		}
	}
}

func (f *Finder) handOver(ctx context.Context, index string) error {
	select {
	case f.handing <- struct{}{}:
		defer func() { <-f.handing }()
	case <-ctx.Done():
		return errNotHandedOver
	}
	var stores []*Store
	for _, store := range f.stores {
		stores = append(stores, store.Store)
	}
	return handOver(ctx, stores, index)
}

// handOverStep comes before a generation is dropped for a later one.
func (s *Store) handOverStep(index string) managed.Step {
	return managed.Step{Text: fmt.Sprintf("-- hand the claims of index %s to its new generation", index), Run: func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, handoverPatience)
		defer cancel()
		var stores []*Store
		for _, name := range s.config.StoreNames() {
			store, err := OpenStore(s.config, name)
			if err != nil {
				return err
			}
			defer store.Close()
			stores = append(stores, store)
		}
		return handOver(ctx, stores, index)
	}}
}
