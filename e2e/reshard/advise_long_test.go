//go:build long

package reshard_test

import (
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/schema/placement"
)

// Each tenant's rows lie together, so a sample of pages meets few tenants, and takes each for far larger than it is.
func TestAdviceFromASmallSampleOfManyTenantsHoldsForAllOfThem(t *testing.T) {
	const tenants = 100_000
	w := newWorld(t, rig.Options{
		Servers: rig.Shards(3), Schema: `CREATE TABLE notes (tenant int, id int, body text, PRIMARY KEY (tenant, id))`,
		Tables: `{notes: {shard_key: tenant}}`, Indexes: `{by_body: {table: notes, columns: [body]}}`,
	})
	w.Set("placement", "{ring: {shards: [s1, s2]}}")
	tenantsBy := func(spec *placement.Spec) map[string][]int {
		compiled, err := placement.New(*spec, w.Config().ShardNames())
		require.NoError(t, err)
		byShard := map[string][]int{}
		for tenant := range tenants {
			owner, _ := compiled.Owner(strconv.Itoa(tenant))
			byShard[owner] = append(byShard[owner], tenant)
		}
		return byShard
	}
	for shard, own := range tenantsBy(w.Config().Placement) {
		w.Shards[shard].Exec(`INSERT INTO notes SELECT tenant, id, repeat('x', 100)
			FROM unnest($1::int[]) tenant, generate_series(1, 3) id ORDER BY 1`, own)
	}

	promised := rig.JSON[advice](w.Rig, "reshard", "advise", "--by", "size", "--sample", "4")
	require.InDelta(t, 1.55, promised.Imbalance.Size.Before, 0.15)
	next, err := w.Config().LoadPlacement(filepath.Join(w.Dir, promised.File))
	require.NoError(t, err)
	require.Empty(t, next.Directory)
	for shard, own := range tenantsBy(next) {
		require.InEpsilon(t, tenants/3, len(own), 0.1, shard)
	}
}

func TestAdviceForANewShardRunsAsPrintedAndGivesThePromisedBalance(t *testing.T) {
	w := newWorld(t, rig.Options{})
	w.shop = w.FillShop(60, 1200)
	w.Must("setup")
	w.addShard()
	w.up()
	w.Shards["s1"].Exec(`UPDATE orders SET total = total + 1`)
	w.Wait()

	promised := rig.JSON[advice](w.Rig, "reshard", "advise")
	require.EqualValues(t, rig.Value[int](w.Shards["s1"], `SELECT count(*) FROM orders`),
		promised.Shards[0].Writes.Before, "the first load is no write")
	require.InDelta(t, 3, promised.Imbalance.Writes.Before, 0.01)
	require.Less(t, promised.Imbalance.Writes.After, 1.3)
	require.Empty(t, promised.File)

	byRule := rig.JSON[advice](w.Rig, "reshard", "advise", "--by", "size", "--max-keys", "2")
	require.FileExists(t, filepath.Join(w.Dir, byRule.File))
	w.Must("reshard", "plan", "--placement", byRule.File)

	promised = rig.JSON[advice](w.Rig, "reshard", "advise", "--by", "size")
	require.GreaterOrEqual(t, promised.Imbalance.Size.Before, 1.5)
	require.LessOrEqual(t, promised.Imbalance.Size.After, 1.1)
	w.runAdvice(w.Must("reshard", "advise", "--by", "size"))
	after := rig.JSON[advice](w.Rig, "reshard", "advise", "--by", "size")
	for i, shard := range after.Shards {
		require.Equal(t, promised.Shards[i].Bytes.After, shard.Bytes.Before)
	}
	require.Empty(t, after.Commands)
	require.Positive(t, rig.Value[int](w.Shards["s3"], `SELECT count(*) FROM orders`))
}
