package fence_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema/placement"
)

// randomGroups deals the shards out to three groups with rules of any kind, and lists a third of the keys.
func randomGroups(random *rand.Rand, shards, keys []string) placement.Spec {
	dealt := lists.Map(random.Perm(len(shards)), func(i int) string { return shards[i] })
	names := []string{"eu", "us", "asia"}
	spec := placement.Spec{
		Groups: map[string]placement.Group{}, DefaultGroup: names[random.IntN(3)], Directory: map[string]string{},
	}
	for i, name := range names {
		own := dealt[3*i:][:3]
		group := placement.Group{Dedicated: own[2:]}
		switch random.IntN(3) {
		case 0:
			group.Ring = &placement.RingSpec{Shards: own[:2], Bits: 32 << random.IntN(2), VNodes: 1 + random.IntN(40)}
		case 1:
			group.Modulo = &placement.Modulo{Shards: []string{own[0], own[1], own[1]}}
		default:
			group.Ranges = &placement.Ranges{
				Type:  []placement.KeyType{placement.Integer, placement.Text}[random.IntN(2)],
				Spans: []placement.Span{{Shard: own[0]}, {From: keys[random.IntN(len(keys))], Shard: own[1]}},
			}
		}
		spec.Groups[name] = group
	}
	destinations := slices.Concat(names, names, shards)
	for range len(keys) / 3 {
		spec.Directory[keys[random.IntN(len(keys))]] = destinations[random.IntN(len(destinations))]
	}
	return spec
}

func TestTheShardPlacesKeysInGroupsAsRoutersDo(t *testing.T) {
	shard, _ := setUp(t)
	shards := []string{"a", "b", "c", "d", "e", "f", "g", "h", "i"}
	var keys []string
	for n := -150; n < 150; n++ {
		keys = append(keys, strconv.Itoa(n))
	}
	owned, moving := 0, 0
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		routing := placement.Routing{
			Shards: shards, Spec: new(randomGroups(random, shards, keys)),
			Move: &placement.Move{Shards: shards, Spec: randomGroups(random, shards, keys), Buckets: 1},
		}
		install(t, shard, routing)
		routes, err := routing.Compile()
		require.NoError(t, err)
		found, err := pg.All[struct {
			Key          string
			Moving, Owns bool
		}](t.Context(), shard.Schema.On(shard),
			`SELECT k, {schema}.moving(k), {schema}.owns(k) FROM unnest($1::text[]) k`,
			append([]string{"eu", "a", ""}, keys...))
		require.NoError(t, err)
		for _, f := range found {
			unit, _ := routes.Unit(f.Key)
			owner, placed := routes.WriteOwner(f.Key)
			require.Equal(t, unit.From == "a" || unit.To == "a", f.Moving, "seed %d, key %q", seed, f.Key)
			require.Equal(t, !placed || owner == "a", f.Owns, "seed %d, key %q", seed, f.Key)
			if f.Owns {
				owned++
			}
			if f.Moving {
				moving++
			}
		}
	}
	require.Greater(t, min(owned, moving), 500)
}
