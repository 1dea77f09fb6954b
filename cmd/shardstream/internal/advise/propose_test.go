package advise

import (
	"encoding/json"
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema/placement"
)

var (
	shards   = []string{"s1", "s2", "s3", "s4"}
	defaults = Options{By: ByBoth, MaxKeys: 100}
	rules    = map[string]string{
		"ring":   `{"ring": {"shards": ["s1", "s2", "s3"]}}`,
		"modulo": `{"modulo": {"shards": ["s1", "s2", "s3"]}}`,
		"ranges": `{"ranges": {"type": "integer",
			"spans": [{"shard": "s1"}, {"from": "33000", "shard": "s2"}, {"from": "66000", "shard": "s3"}]}}`,
	}
)

func specOf(t *testing.T, text string) (spec placement.Spec) {
	require.NoError(t, json.Unmarshal([]byte(text), &spec))
	return spec
}

func tenantsOf(count int, weigh func(n int) load) map[string]load {
	tenants := map[string]load{}
	for n := range count {
		tenants[strconv.Itoa(n)] = weigh(n)
	}
	return tenants
}

func alike(int) load { return load{size: 1000} }

// advise also checks what holds of all advice: its file loads, takes no key across groups, and does what it says.
func advise(t *testing.T, spec placement.Spec, tenants map[string]load, o Options) *Advice {
	t.Helper()
	routing := placement.Routing{Shards: shards, Spec: &spec}
	a, err := newAdviser(routing, shards, o)
	require.NoError(t, err)
	for key, l := range tenants {
		owner, _ := a.current.Owner(key)
		a.add(owner, key, l)
	}
	advice, err := a.propose()
	require.NoError(t, err)
	routing.Move = &placement.Move{Shards: shards, Spec: spec, Buckets: 1}
	if advice.Placement != nil {
		cfg, file := &config.Config{Shards: map[string]config.Shard{}}, filepath.Join(t.TempDir(), "next.yaml")
		for _, shard := range shards {
			cfg.Shards[shard] = config.Shard{}
		}
		require.NoError(t, advice.WriteFile(cfg, file))
		loaded, err := cfg.LoadPlacement(file)
		require.NoError(t, err)
		routing.Move.Spec = *loaded
	}
	routes, err := routing.Compile()
	require.NoError(t, err)
	require.NoError(t, routes.Crossing())
	after, moved := map[string]load{}, 0.0
	for key, l := range tenants {
		owner, _ := routes.WriteOwner(key)
		if unit, moving := routes.Unit(key); moving {
			owner, moved = unit.To, moved+l[size]
		}
		after[owner] = after[owner].plus(l)
	}
	require.EqualValues(t, moved, advice.MovedBytes)
	for _, shard := range advice.Shards {
		require.Equal(t, after[shard.Name], load{float64(shard.Bytes.After), float64(shard.Writes.After)}, shard.Name)
	}
	return advice
}

func TestANewShardTakesItsShareOfManyTenantsByTheRule(t *testing.T) {
	for name, rule := range rules {
		advice := advise(t, specOf(t, rule), tenantsOf(100_000, alike), defaults)
		require.Greater(t, advice.Imbalance.Size.Before, 1.3, name)
		require.LessOrEqual(t, advice.Imbalance.Size.After, 1.1, name)
		require.False(t, advice.FitsCommands(), name)
		require.Empty(t, advice.Moves, name)
		require.Less(t, advice.MovedBytes, int64(0.3*100_000*1000), name)
	}
}

func TestADirectoryOfManyTenantsIsRewrittenIntoAFileThatLoads(t *testing.T) {
	spec, tenants := placement.Spec{Directory: map[string]string{}}, tenantsOf(100_000, alike)
	for i, key := range lists.Keys(tenants) {
		spec.Directory[key] = shards[i%3]
	}
	advice := advise(t, spec, tenants, defaults)
	require.LessOrEqual(t, advice.Imbalance.Size.After, 1.03)
	require.False(t, advice.FitsCommands())
}

func TestAFewTenantsMoveByKeyAndEvenShardsAreLeftAlone(t *testing.T) {
	advice := advise(t, specOf(t, rules["modulo"]), tenantsOf(12, alike), defaults)
	require.Equal(t, Change[float64]{1.33, 1}, advice.Imbalance.Size)
	require.Equal(t, []string{
		"shardstream reshard start --key 0 --key 1 --key 11 --to s4 --wait",
		"shardstream reshard switch-writes", "shardstream reshard finish",
	}, advice.Commands([]string{"shardstream"}, ""))
	require.Nil(t, advise(t, *advice.Placement, tenantsOf(12, alike), defaults).Placement)
	require.Nil(t, advise(t, specOf(t, rules["ring"]), nil, defaults).Placement)
	require.Nil(t, advise(t, specOf(t, rules["modulo"]), tenantsOf(12, alike),
		Options{By: BySize, MaxKeys: 100, Without: []string{"s4"}}).Placement)
}

func TestAGiantTenantStaysAndTheOthersLeaveIt(t *testing.T) {
	for name, rule := range rules {
		for _, count := range []int{1, 30, 100_000} {
			tenants := tenantsOf(count, alike)
			tenants["0"] = load{size: 1000 * float64(count)}
			advice := advise(t, specOf(t, rule), tenants, defaults)
			floor := 4 * tenants["0"][size] / (tenants["0"][size] + 1000*float64(count-1))
			require.InDelta(t, floor, advice.Imbalance.Size.After, 0.05, "%s, %d tenants", name, count)
			require.Less(t, advice.MovedBytes, int64(tenants["0"][size]))
			require.Contains(t, advice.Notes[len(advice.Notes)-1], `Tenant "0" alone`)
		}
	}
}

func TestWritesAreEvenedOutBesideSizes(t *testing.T) {
	spec := specOf(t, `{"modulo": {"shards": ["s1", "s2", "s3", "s4"]}}`)
	tenants := tenantsOf(80, func(n int) load {
		if n%4 == 0 && n < 16 {
			return load{1000, 5000}
		}
		return load{1000, 10}
	})
	advice := advise(t, spec, tenants, defaults)
	require.Greater(t, advice.Imbalance.Writes.Before, 3.8)
	require.LessOrEqual(t, max(advice.Imbalance.Writes.After, advice.Imbalance.Size.After), 1.1)
	require.Nil(t, advise(t, spec, tenants, Options{By: BySize, MaxKeys: 100}).Placement)
}

func TestAShardWithAllTheWritesAndANewShardAreEvenedOutByKeys(t *testing.T) {
	tenants := tenantsOf(90, func(n int) load { return load{1000, []float64{20, 0, 0}[n%3]} })
	advice := advise(t, specOf(t, rules["modulo"]), tenants, defaults)
	require.True(t, advice.FitsCommands())
	require.LessOrEqual(t, max(advice.Imbalance.Writes.After, advice.Imbalance.Size.After), 1.1)
}

func TestKeysSurviveTheShellAndTheFile(t *testing.T) {
	spec, tenants := placement.Spec{Directory: map[string]string{}}, map[string]load{}
	for _, key := range []string{
		"it's", "${HOME}", "$${a}", "a b", "007", "-7", "#", "é\u2028😀", "", "null", `"\`, "<",
	} {
		spec.Directory[key], tenants[key] = "s1", alike(0)
	}
	advice := advise(t, spec, tenants, defaults)
	require.Len(t, advice.Moves, 9)
	advice.Moves = []Move{{Key: "it's $HOME", To: "s2"}}
	require.Equal(t, `shardstream reshard start --key 'it'\''s $HOME' --to s2 --wait`,
		advice.Commands([]string{"shardstream"}, "")[0])
}

func TestAnyAdviceStaysWithinGroupsAndLeavesNoShardFuller(t *testing.T) {
	improved := 0
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		spec, o := specOf(t, rules[lists.Keys(rules)[seed%3]]), Options{By: ByBoth, MaxKeys: random.IntN(20)}
		tenants := tenantsOf(1+random.IntN(1<<random.IntN(12)), func(int) load {
			return load{float64(int(1000 / (0.001 + random.Float64()))), float64(random.IntN(1 << random.IntN(12)))}
		})
		if seed%2 == 0 {
			spec = specOf(t, `{"groups": {"eu": {"ring": {"shards": ["s1"]}, "dedicated": ["s2"]},
				"us": {"modulo": {"shards": ["s3"]}}}, "default_group": "us", "directory": {}}`)
			o.Join = map[string]string{"s4": "us"}
			for _, key := range lists.Keys(tenants)[:len(tenants)/2] {
				spec.Directory[key] = []string{"eu", "eu", "eu", "s2", "us"}[random.IntN(5)]
			}
		}
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			for _, group := range advise(t, spec, tenants, o).Groups {
				size, writes := group.Imbalance.Size, group.Imbalance.Writes
				if after, before := max(size.After, writes.After), max(size.Before, writes.Before); after < before {
					improved++
				} else if size.After >= size.Before {
					require.Equal(t, before, after)
				}
			}
		})
	}
	require.Greater(t, improved, 100)
}
