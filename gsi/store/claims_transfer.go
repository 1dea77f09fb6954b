package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/sink/managed"
)

const (
	transferTimeout = time.Minute
	transferPoll    = 10 * time.Millisecond
)

var errBehind = errors.New("it must catch up with the other stores before it can take over claims; " +
	"is `shardstream run` running the gsi role?")

// transfer is what the old generations of an index pass on to the new one.
type transfer struct {
	claims []transferredClaim
	// offsets has, for each Kafka partition, how far the most advanced of the old stores had read.
	offsets map[int]int64
	// untaken has the stores of each old generation whose claims have not been read, or were in doubt.
	untaken map[int][]string
}

// inDoubt tells whether the old generations may have lost claims.
func (t *transfer) inDoubt() bool {
	return len(slices.Concat(slices.Collect(maps.Values(t.untaken))...)) > 0
}

type transferredClaim struct {
	Owner    string
	Given    []string
	Deadline time.Time
	Released bool
}

// TransferClaims moves an index's claims, in all stores, to the generation that is served.
// That generation may have other stores, normalisers and forms.
//
// The old generations are sealed and their claims are read. Then each new store inserts its part and opens, in one
// transaction. Every step can be repeated, so a process may be killed at any point. The first claim after a rebuild's
// swap runs the transfer, or else the rebuild does before it drops the old generation.
func (s *Store) TransferClaims(ctx context.Context, name string) error {
	var generations []Generation
	for _, other := range s.config.StoreNames() {
		recorded, err := s.all[other].Generations(ctx)
		if err != nil && !errors.Is(err, pg.ErrNotSetUp) { // a store that is being added has no schema yet
			return s.all[other].Blame(err)
		}
		generations = append(generations, recorded...)
	}
	current := served(generations, name)
	generations = slices.DeleteFunc(generations, func(g Generation) bool {
		return g.View.Name != name || !g.HasClaims()
	})
	destinations := slices.DeleteFunc(slices.Clone(generations), func(g Generation) bool {
		return current == nil || g.View.Generation != current.View.Generation || g.claimsState != claimsAwaited
	})
	if len(destinations) == 0 {
		return nil
	}
	t := &transfer{offsets: map[int]int64{}, untaken: map[int][]string{}}
	for _, old := range generations {
		if !current.NewerThan(old.Definition) {
			continue
		}
		if err := t.takeFrom(ctx, old.Index, current); err != nil {
			return old.store.Blame(err)
		}
	}
	for _, destination := range destinations {
		if err := t.giveTo(ctx, destination.Index); err != nil {
			return destination.store.Blame(err)
		}
	}
	return nil
}

// takeFrom seals an old generation, reads its claims, and only then reads how far its store has got.
// A claim is left behind unless the new generation is on the same columns of its owner's table.
func (t *transfer) takeFrom(ctx context.Context, old *Index, current *index.Definition) error {
	if err := old.setClaimsState(ctx, claimsOpen, claimsSealed, &pgx.Batch{}); err != nil {
		return err
	}
	claims, err := pg.All[transferredClaim](ctx, old.store.db,
		`SELECT owner, given, deadline, released FROM `+old.claims+` WHERE key <> $1`, markerKey)
	trusted := false
	if err == nil {
		trusted, err = pg.Value[bool](ctx, old.store.db, `SELECT `+old.claimsTrustedSQL()+` OR `+old.unmarkedSQL())
	}
	if pg.IgnoreMissing(err) != nil { // the table is lost, or another process has finished the transfer
		return err
	}
	generation := old.View.Generation
	if _, begun := t.untaken[generation]; !begun {
		t.untaken[generation] = slices.Clone(old.Stores)
	}
	t.untaken[generation] = slices.DeleteFunc(t.untaken[generation], func(store string) bool {
		return trusted && store == old.Store
	})
	for _, c := range claims {
		table, id := old.SplitOwner(c.Owner)
		if slices.Contains(current.Tables(), table) &&
			slices.EqualFunc(old.For(table).Columns, current.For(table).Columns, config.KeyColumn.Equal) {
			c.Owner = current.OwnerPrefix(table) + id
			t.claims = append(t.claims, c)
		}
	}
	checkpoints, err := managed.ReadCheckpoints(ctx, old.store)
	for partition, checkpoint := range checkpoints {
		t.offsets[partition] = max(t.offsets[partition], checkpoint.Next)
	}
	return err
}

// giveTo first waits for the new store to get as far in Kafka as the old ones were. A claim that they had confirmed
// is not in the transfer, and until the new store has that claim's entry, nothing there would hold the key.
func (t *transfer) giveTo(ctx context.Context, ix *Index) error {
	if err := ix.store.awaitOffsets(ctx, t.offsets); err != nil {
		return err
	}
	var inserts pgx.Batch
	awaited := ix.whileClaimsAre(claimsAwaited)
	if t.inDoubt() {
		inserts.Queue(ix.doubtClaimsSQL() + ` AND EXISTS (SELECT` + awaited + `)`)
	} else if len(t.untaken) > 0 {
		inserts.Queue(ix.trustClaimsSQL(awaited))
	}
	for _, c := range t.claims {
		printed, err := ix.Print(ctx, ix.store.db, [][]string{c.Given})
		if _, bad := errors.AsType[index.BadValue](err); bad {
			continue // no row can take that key
		} else if err != nil {
			return err
		}
		if key := ix.StoredKey(printed[0]); ix.StoreOf(key) == ix.Store {
			inserts.Queue(`INSERT INTO `+ix.claims+` AS c SELECT $1, $2, $3, $4, $5`+awaited+`
				ON CONFLICT (key, owner) DO UPDATE
				SET deadline = greatest(c.deadline, excluded.deadline), released = c.released AND excluded.released`,
				string(key), c.Owner, c.Given, c.Deadline, c.Released)
		}
	}
	return ix.setClaimsState(ctx, claimsAwaited, claimsOpen, &inserts)
}

// setClaimsState runs some statements and then changes the state, in a transaction that excludes every grant.
func (ix *Index) setClaimsState(ctx context.Context, from, to string, first *pgx.Batch) error {
	var batch pgx.Batch
	batch.Queue(commitDurably)
	batch.Queue(`SELECT pg_advisory_xact_lock(hashtextextended($1, 0))`, ix.View.Nonce)
	batch.QueuedQueries = append(batch.QueuedQueries, first.QueuedQueries...)
	batch.Queue(ix.store.schema.SQL(`UPDATE {schema}.indexes SET claims = $3 WHERE nonce = $1 AND claims = $2`),
		ix.View.Nonce, from, to)
	return pg.WithoutValues(ix.store.db.SendBatch(ctx, &batch).Close())
}

func (s *Store) awaitOffsets(ctx context.Context, offsets map[int]int64) error {
	err := retry.Poll(ctx, transferPoll, func() (bool, error) {
		checkpoints, err := managed.ReadCheckpoints(ctx, s)
		for partition, next := range offsets {
			if next > 0 && (checkpoints[partition] == nil || checkpoints[partition].Next < next) {
				return false, err
			}
		}
		return true, err
	})
	if err != nil && ctx.Err() != nil {
		return errBehind
	}
	return err
}

// transferStep comes before a generation is dropped in favour of a later one.
func (s *Store) transferStep(name string) managed.Step {
	return managed.Step{
		Text: fmt.Sprintf("-- hand the claims of index %s to its new generation", name),
		Run: func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, transferTimeout)
			defer cancel()
			return s.TransferClaims(ctx, name)
		},
	}
}
