package assumptions_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

// newYenRig has two shards on a server whose currency has no decimals. Even tenants are on s1.
func newYenRig(t *testing.T) *rig.Rig {
	t.Helper()
	t.Parallel()
	server := stacktest.NewPostgres(t, stack.PostgresOptions{
		Locales: []string{"ja_JP", "ar_KW"}, Settings: map[string]string{"lc_monetary": "ja_JP.UTF-8"},
	})
	r := rig.New(t, rig.Options{
		Servers: []*stack.Postgres{server, server}, Stores: 1, Tables: `{prices: {shard_key: tenant}}`,
		Schema: `CREATE DOMAIN fee AS money CHECK (VALUE < 99999::money);
			CREATE TABLE prices (tenant int, amount money, sku text, fee fee, tiers money[],
			                     PRIMARY KEY (tenant, amount))`,
		Indexes: `{by_amount: {table: prices, columns: [amount], include: [fee]}}`,
	})
	r.Set("api.scatter", "true")
	r.Set("placement", "{modulo: {shards: [s1, s2]}}")
	r.WithAnalytics(nil, `{prices: {}}`)
	r.Shards["s1"].Exec(`INSERT INTO prices VALUES (2, '1500', 'loaded', '-7', '{1234567,NULL,0}')`)
	return r
}

// requirePrice looks an amount up, in the index and by scatter, and compares its row's fee and tiers.
func requirePrice(t *testing.T, api *rig.Process, amount, fee string, tiers ...any) {
	t.Helper()
	for _, mode := range []string{"mode=index", "mode=scatter"} {
		answer := api.Lookup("by_amount", amount, mode, "rows=true")
		require.Equal(t, http.StatusOK, answer.Status, answer.Body)
		require.Len(t, answer.Matches, 1, "%s %s", mode, amount)
		match := answer.Matches[0]
		require.Equal(t, []any{amount, fee, amount, fee, tiers},
			[]any{match.Key["amount"], match.Include["fee"], match.Row["amount"], match.Row["fee"], match.Row["tiers"]})
	}
}

func analyticsPrices(r *rig.Rig) string {
	return fmt.Sprint(r.Analytics(`SELECT toString(fee) AS f, toString(tiers) AS t FROM ` + r.View("prices") +
		` ORDER BY sku`))
}

func TestMoneyHasTheDecimalsOfTheShardsCurrency(t *testing.T) {
	r := newYenRig(t)
	api := r.Up()
	r.Shards["s2"].Exec(`INSERT INTO prices VALUES (1, '20', 'streamed', '1500', '{5}')`)
	r.Wait()
	requirePrice(t, api, "1500", "-7", "1234567", nil, "0")
	requirePrice(t, api, "20", "1500", "5")
	require.Equal(t, "[map[f:-7 t:[1234567,NULL,0]] map[f:1500 t:[5]]]", analyticsPrices(r))
	r.Must("verify")

	// The stored integers stay, and now mean thousandths.
	for _, shard := range r.Shards {
		shard.Exec(`ALTER DATABASE ` + shard.Name + ` SET lc_monetary = 'ar_KW.UTF-8'`)
	}
	r.Wait()
	requirePrice(t, api, "1.500", "-0.007", "1234.567", nil, "0.000")
	require.Equal(t, "[map[f:-0.007 t:[1234.567,NULL,0]] map[f:1.5 t:[0.005]]]", analyticsPrices(r))
	r.Must("verify")
}
