package store

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func openStore(t *testing.T, cfg *config.Config) *Store {
	stores, err := Kind.Open(cfg, nil)
	require.NoError(t, err)
	t.Cleanup(stores[0].Close)
	return stores[0].(*Store)
}

// uniqueIndex is an empty one over two columns.
func uniqueIndex(t *testing.T) *Index {
	cfg := sinktest.Config(stacktest.Name("p"))
	cfg.GSI.Stores = map[string]config.Store{"g1": {URL: stacktest.Database(t, stacktest.Postgres(t)).URL}}
	cfg.GSI.Indexes = map[string]config.Index{
		"by_name": {Table: "orders", Columns: config.KeyColumns("first", "last"), Unique: true},
	}
	store := openStore(t, cfg)
	shapes := sinktest.Shapes(sinktest.Table("orders", "tenant int8", "id int8", "first text", "last text"))
	only, err := store.partOf(sinktest.Install(t, store, shapes)[0])
	require.NoError(t, err)
	ix := store.indexOf(only)
	return ix
}

func attemptAt(key, owner string, ttl time.Duration) *Attempt {
	return &Attempt{Key: key, Owner: owner, Given: []string{key, `{"` + owner + `"}`}, TTL: ttl}
}

func TestClaimsInOneTransactionEachGetTheirOwnOutcome(t *testing.T) {
	ix := uniqueIndex(t)
	_, err := ix.store.db.Exec(t.Context(), `INSERT INTO `+ix.entries+
		` (version, part, source, key, id, shard_key, entry) VALUES (1, 0, 'a', 'taken', 'row', '', '')`)
	require.NoError(t, err)
	require.NoError(t, ix.tryClaims(t.Context(), []*Attempt{attemptAt("held", "holder", time.Hour)}))

	attempts := []*Attempt{
		attemptAt("ann", "1", time.Hour), attemptAt("taken", "2", time.Hour), attemptAt("ann", "3", time.Hour),
		attemptAt("held", "4", time.Hour),
		attemptAt("bob", "5", time.Minute), attemptAt("bob", "5", time.Hour), attemptAt("taken", "6", time.Hour),
	}
	require.NoError(t, ix.tryClaims(t.Context(), attempts))
	var outcomes []string
	for _, a := range attempts {
		outcome := fmt.Sprint(a.Key, " ", a.EntryIDs)
		for _, c := range a.Claims {
			outcome += " claimed by " + c.Owner
		}
		if !a.Granted.IsZero() {
			outcome += " granted"
		}
		outcomes = append(outcomes, outcome)
	}
	require.Equal(t, []string{
		"ann [] claimed by 1 granted", "taken [row]", "ann [] claimed by 1", "held [] claimed by holder",
		"bob [] claimed by 5 granted", "bob [] claimed by 5", "taken [row]",
	}, outcomes)
	require.InDelta(t, 59*time.Minute, attempts[0].Granted.Sub(attempts[4].Granted), float64(time.Minute/2))
	given, err := pg.Column[[]string](t.Context(), ix.store.db, `SELECT given FROM `+ix.claims+`
		WHERE NOT released ORDER BY key`)
	require.NoError(t, err)
	require.Equal(t, [][]string{{"ann", `{"1"}`}, {"bob", `{"5"}`}, {"held", `{"holder"}`}}, given)
}

func TestTransactionsThatClaimTheSameKeysInOppositeOrdersGrantEachOnce(t *testing.T) {
	ix := uniqueIndex(t)
	for round := range 100 {
		var sides [2][]*Attempt
		var both errgroup.Group
		for side := range sides {
			for key := range traffic.MaxMerged {
				sides[side] = append(sides[side], attemptAt(fmt.Sprint(round, "/", key), fmt.Sprint(side), time.Hour))
			}
		}
		slices.Reverse(sides[1])
		for _, attempts := range sides {
			both.Go(func() error { return ix.tryClaims(t.Context(), attempts) })
		}
		require.NoError(t, both.Wait())
		require.Len(t, slices.DeleteFunc(slices.Concat(sides[:]...), func(a *Attempt) bool {
			return a.Granted.IsZero()
		}), traffic.MaxMerged)
	}
}
