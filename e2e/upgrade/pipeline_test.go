//go:build long

package upgrade_test

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/e2e/shop"
	"github.com/shardstream/shardstream/schema/placement"
)

const merchants, orders = 20, 6000

// pipeline is the shop with a reference table and every target.
type pipeline struct {
	*rig.Rig
	programs
	// onS1 are the merchants that s1 starts with, and moved those of them that s2 has taken.
	onS1  []int
	moved map[int]bool
	// copy is where the subscriber keeps its rows and checkpoints.
	copy   *rig.Database
	rounds int
}

func newPipeline(t *testing.T, version programs) *pipeline {
	p := &pipeline{Rig: rig.New(t, rig.Options{}), moved: map[int]bool{}, copy: rig.NewDatabase(t, nil)}
	p.use(version)
	p.Set("placement", "{ring: {}}")
	p.EachShard(`CREATE TABLE countries (code text PRIMARY KEY, name text);
		INSERT INTO countries VALUES ('c-1', 'old'), ('c0', 'new')`)
	p.Set("tables.countries", "{reference: s1, replicate: true}")
	p.Set("gsi.indexes.countries", "{table: countries, columns: [name]}")
	p.WithSearch(nil, "{merchants: {}, orders: {}, countries: {}}")
	p.WithAnalytics(nil, "{orders: {order_by: [status]}, order_items: {}, countries: {}}")
	for _, shard := range p.Shards {
		shard.AllowReplica()
	}
	p.FillShop(merchants, orders)
	p.onS1 = rig.Column[int](p.Shards["s1"], `SELECT merchant_id FROM merchants ORDER BY 1`)
	return p
}

func (p *pipeline) use(version programs) { p.programs, p.Binary = version, version.shardstream }

func (p *pipeline) owner(merchant int) *rig.Database {
	if slices.Contains(p.onS1, merchant) && !p.moved[merchant] {
		return p.Shards["s1"]
	}
	return p.Shards["s2"]
}

// changesPerRound counts those that a subscriber to one merchant gets: of its orders, and of the reference table.
const changesPerRound = 6

// write inserts, updates and deletes an order of each merchant, and changes the reference table.
func (p *pipeline) write() {
	p.rounds++
	for merchant := 1; merchant <= merchants; merchant++ {
		// Orders that have an item are multiples of 4, and none of them is deleted.
		p.owner(merchant).Exec(fmt.Sprintf(`
			INSERT INTO orders VALUES (%[1]d, -%[2]d, 'round%[2]d@example.com', 'Ann', 'paid', 1);
			UPDATE orders SET status = 'round %[2]d' WHERE merchant_id = %[1]d AND order_id = 4;
			DELETE FROM orders WHERE merchant_id = %[1]d AND order_id = 2 * %[2]d + 1`, merchant, p.rounds))
	}
	p.Shards["s1"].Exec(fmt.Sprintf(`
		INSERT INTO countries VALUES ('c%[1]d', 'new');
		UPDATE countries SET name = 'old' WHERE code = 'c' || %[1]d - 1;
		DELETE FROM countries WHERE code = 'c' || %[1]d - 2`, p.rounds))
}

func (p *pipeline) startMove(merchant int) {
	p.Must("reshard", "start", "--key", strconv.Itoa(merchant), "--to", "s2", "--wait")
}

func (p *pipeline) switchWrites(merchant int) {
	p.Must("reshard", "switch-writes", "--budget", "2s", "--timeout", rig.Timeout.String())
	p.moved[merchant] = true
}

func (p *pipeline) finishMove(merchant int) {
	if !p.moved[merchant] {
		p.switchWrites(merchant)
	}
	p.Must("reshard", "finish", "--grace", "1s")
}

func (p *pipeline) requireFenced(merchant int) {
	p.T.Helper()
	require.Equal(p.T, "s2\n", p.Must("route", strconv.Itoa(merchant)))
	_, err := p.Shards["s1"].Pool.Exec(p.T.Context(), `INSERT INTO merchants VALUES ($1, '', '', '')`, merchant)
	refusal, _ := placement.AsNotOwner(err)
	require.Equal(p.T, "s2", refusal.Owner, "%v", err)
}

func (p *pipeline) claim(api *rig.Process, email string, owner int) rig.Answer {
	body := fmt.Sprintf(`{"key": %q, "owner": "%d", "ttl": "1h"}`, email, owner)
	return api.Request(http.MethodPost, "/v1/indexes/merchants_by_email/claims?timeout=1m", body)
}

// subscribe runs the example subscriber until it has a merchant's orders, and gives how many changes that took.
func (p *pipeline) subscribe(merchant int) (changes int) {
	p.T.Helper()
	output := run(p.T, p.Dir, p.subscriber, p.ConfigPath(), strconv.Itoa(merchant), p.copy.URL)
	_, err := fmt.Sscanf(output, "caught up after %d changes", &changes)
	require.NoError(p.T, err, output)
	p.RequireSameLines("the subscriber's copy",
		rig.Column[string](p.owner(merchant), `SELECT order_id || status FROM orders WHERE merchant_id = $1`, merchant),
		rig.Column[string](p.copy, `
			SELECT (data ->> 'order_id') || (data ->> 'status') FROM copied WHERE table_name = 'orders'`))
	return changes
}

// storage names what a rebuild, a new era or another backfill would replace or add to.
func (p *pipeline) storage() (names []string) {
	for store := range p.Stores {
		for index := range p.Config().GSI.Indexes {
			names = append(names, store+" "+p.EntriesTable(store, index))
		}
	}
	status, indexes := p.AskSearch(http.MethodGet, "/_cat/indices/"+p.Name+"-*?h=index,uuid", "")
	require.Equal(p.T, http.StatusOK, status, "%s", indexes)
	names = append(names, strings.Fields(string(indexes))...)
	for _, table := range p.Analytics(`SELECT name, uuid FROM system.tables
		WHERE startsWith(database, '` + p.Name + `') AND engine != 'View'`) {
		names = append(names, fmt.Sprint(table))
	}
	for _, shard := range p.Shards {
		names = append(names, rig.Value[string](shard, fmt.Sprintf(`
			SELECT concat_ws(' ', shard, 'era', era, 'last backfill', (SELECT max(id) FROM %[1]s.backfills))
			FROM %[1]s.state`, "shardstream_"+p.Name)))
	}
	return names
}

// requireHealthy is all that an operator would look at, and the oracle.
func (p *pipeline) requireHealthy(api *rig.Process) {
	p.T.Helper()
	p.RequireRight()
	const countries = `SELECT coalesce(string_agg(code || name, ' ' ORDER BY code), '') FROM countries`
	rig.Until(p.T, "s2 has the reference table", func() bool {
		return rig.Value[string](p.Shards["s2"], countries) == rig.Value[string](p.Shards["s1"], countries)
	})
	p.Must("status")
	p.Must("verify")
	found := api.Lookup("orders_by_email", fmt.Sprintf("round%d@example.com", p.rounds), "rows=true")
	require.Len(p.T, found.Matches, merchants, found.Body)
	rig.Until(p.T, "a miss is complete", func() bool { return api.Lookup("orders_by_email", shop.Email(-1)).Complete })
}
