package gsi

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/sink/sinktest"
)

// uniqueIndex is an empty one over two columns.
func uniqueIndex(t *testing.T) (*Store, *definition) {
	cfg := sinktest.Config(stacktest.Name("p"))
	cfg.GSI.Stores = map[string]config.Store{"g1": {URL: stacktest.Database(t, stacktest.Postgres(t)).URL}}
	cfg.GSI.Indexes = map[string]config.Index{
		"by_name": {Table: "orders", Columns: []string{"first", "last"}, Unique: true},
	}
	store, err := OpenStore(cfg, "g1")
	require.NoError(t, err)
	t.Cleanup(store.Close)
	shapes := sinktest.Shapes(sinktest.Table("orders", "tenant int8", "id int8", "first text", "last text"))
	d, err := store.define(sinktest.Install(t, store, shapes)[0])
	require.NoError(t, err)
	return store, d
}

func attemptAt(key, owner string, ttl time.Duration) *attempt {
	return &attempt{
		claiming: &claiming{Claim: Claim{Key: []string{key, `{"` + owner + `"}`}, TTL: ttl}, key: key, owner: owner},
	}
}

func TestClaimsInOneTransactionEachGetTheirOwnOutcome(t *testing.T) {
	store, d := uniqueIndex(t)
	_, err := store.db.Exec(t.Context(), `INSERT INTO `+store.entries(d.view)+
		` (version, part, source, key, id, shard_key, entry) VALUES (1, 0, 'a', 'taken', 'row', '', '')`)
	require.NoError(t, err)
	require.NoError(t, store.tryAll(t.Context(), d, []*attempt{attemptAt("held", "holder", time.Hour)}))

	attempts := []*attempt{
		attemptAt("ann", "1", time.Hour), attemptAt("taken", "2", time.Hour), attemptAt("ann", "3", time.Hour),
		attemptAt("held", "4", time.Hour),
		attemptAt("bob", "5", time.Minute), attemptAt("bob", "5", time.Hour), attemptAt("taken", "6", time.Hour),
	}
	require.NoError(t, store.tryAll(t.Context(), d, attempts))
	var outcomes []string
	for _, a := range attempts {
		outcome := fmt.Sprint(a.key, " ", a.rows)
		for _, r := range a.claims {
			outcome += " claimed by " + r.owner
		}
		if !a.granted.IsZero() {
			outcome += " granted"
		}
		outcomes = append(outcomes, outcome)
	}
	require.Equal(t, []string{
		"ann [] claimed by 1 granted", "taken [row]", "ann [] claimed by 1", "held [] claimed by holder",
		"bob [] claimed by 5 granted", "bob [] claimed by 5", "taken [row]",
	}, outcomes)
	require.InDelta(t, 59*time.Minute, attempts[0].granted.Sub(attempts[4].granted), float64(time.Minute/2))
	given, err := pg.Column[[]string](t.Context(), store.db, `SELECT given FROM `+store.claims(d.view)+` ORDER BY key`)
	require.NoError(t, err)
	require.Equal(t, [][]string{{"ann", `{"1"}`}, {"bob", `{"5"}`}, {"held", `{"holder"}`}}, given)
}

func TestTransactionsThatClaimTheSameKeysInOppositeOrdersGrantEachOnce(t *testing.T) {
	store, d := uniqueIndex(t)
	for round := range 100 {
		var sides [2][]*attempt
		var both errgroup.Group
		for side := range sides {
			for key := range maxMerged {
				sides[side] = append(sides[side], attemptAt(fmt.Sprint(round, "/", key), fmt.Sprint(side), time.Hour))
			}
		}
		slices.Reverse(sides[1])
		for _, attempts := range sides {
			both.Go(func() error { return store.tryAll(t.Context(), d, attempts) })
		}
		require.NoError(t, both.Wait())
		require.Len(t, slices.DeleteFunc(slices.Concat(sides[:]...), func(a *attempt) bool {
			return a.granted.IsZero()
		}), maxMerged)
	}
}
