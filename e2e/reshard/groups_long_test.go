//go:build long

package reshard_test

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/gsi/client"
)

func TestATenantLeavesItsGroupOnlyByThatGroupsName(t *testing.T) {
	w := newShop(t)
	w.Must("setup")
	w.addShard()
	w.addShard()
	api := w.up()
	shards := map[string]client.Shard{}
	for name, shard := range w.Shards {
		shards[name] = client.Shard{URL: shard.URL}
	}
	router, err := client.NewRouter(t.Context(), client.New(api.URL(), client.Options{}),
		client.RouterOptions{Shards: shards})
	require.NoError(t, err)
	defer router.Close()
	tenant := w.tenantOnS1(0)
	key := strconv.Itoa(tenant)
	groups := func(eu, directory string) string {
		return fmt.Sprintf(`{groups: {us: {ring: {shards: [s1, s2]}}, eu: %s}, default_group: us, directory: {%s}}`,
			eu, directory)
	}
	const onS3, onS4 = "{ring: {shards: [s3]}}", "{modulo: {shards: [s4]}}"
	requireOn := func(shard string) {
		t.Helper()
		epoch := w.MoveStatus().Epoch
		rig.Until(t, "the router has the epoch", func() bool { return router.Epoch() == epoch })
		_, routed, err := router.Pool(key)
		require.NoError(t, err)
		require.Equal(t, []string{shard, shard}, []string{routed, w.route(tenant)})
		require.Contains(t, api.Get("/v1/route?key="+key).Body, `"write":"`+shard)
	}

	require.Contains(t, w.Must("reshard", "start", "--placement", w.placementFile(groups(onS3, "")), "--wait"),
		"no key moves")
	requireOn("s1")
	w.refused("from group us to group eu", "reshard", "start", "--key", key, "--to", "s3")
	w.refused("from group us to group eu", "reshard", "adopt", "--key", key, "--to", "s3")
	w.refused("in no group", "reshard", "start", "--key", key, "--to", "s4")
	w.refused("from group us to group eu", "reshard", "start", "--placement", w.placementFile(groups(onS3, key+": eu")))

	w.Must("reshard", "start", "--key", key, "--to", "eu", "--wait")
	w.do("switch-writes")
	requireOn("s3")
	w.do("finish")
	_, err = w.Shards["s1"].Pool.Exec(t.Context(), insertOrder(tenant, 1000))
	w.requireNotOwner(err, "s3")
	w.refused("from group eu to group us", "reshard", "start", "--placement", w.placementFile(groups(onS3, "")))

	// The shards are fenced now, so setup takes only an edit that leaves each key on its shard and in its group.
	w.Set("placement",
		`{groups: {us: {ring: {shards: [s1, s2]}, dedicated: [s3]}}, default_group: us, directory: {%s: s3}}`, key)
	w.refused("shard s3 from group eu to group us", "setup")
	w.Set("placement", "%s", groups("{ring: {shards: [s3]}, dedicated: [s4]}", key+": eu"))
	w.Must("setup")
	w.Must("reshard", "plan", "--key", key, "--to", "s4")

	w.Must("reshard", "start", "--placement", w.placementFile(groups(onS4, key+": eu")), "--wait")
	w.do("switch-writes")
	requireOn("s4")
	_, err = router.Write(t.Context(), key, func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), insertOrder(tenant, 1000))
		return err
	})
	require.NoError(t, err)
	require.Equal(t, 21, w.orders("s4", tenant))
	w.do("finish")
	w.RequireRight()
}
