package assumptions_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/source"
)

// requestRereads asks a shard to read rows again for every target.
func requestRereads(t *testing.T, r *rig.Rig, shardName, table string, rows ...source.Reread) {
	t.Helper()
	shard, err := source.Open(r.Config(), shardName)
	require.NoError(t, err)
	defer shard.Close()
	for _, target := range []string{"gsi", "search", "analytics"} {
		_, err = shard.RequestRereads(t.Context(), table, target, rows)
		require.NoError(t, err)
	}
}

func TestRowsThatAreReadAgainByKeyRepairEveryTarget(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Stores: 1,
		Schema: `CREATE TABLE u (k int, id int PRIMARY KEY, email text, visits int NOT NULL DEFAULT 0, note text);
			CREATE SCHEMA tenant_a; CREATE TABLE tenant_a.pets (name text PRIMARY KEY, email text)`,
		Tables:  `{u: {shard_key: k}, pets: {schemas: "tenant_*"}}`,
		Indexes: `{by_email: {table: u, columns: [email]}, by_owner: {table: pets, columns: [email]}}`,
	})
	r.Set("audit", "{rows_per_second: 0}")
	r.WithSearch(nil, `{u: {columns: [email]}, pets: {}}`)
	r.WithAnalytics(nil, `{u: {columns: [email], order_by: [email]}, pets: {}}`)
	s1, store := r.Shards["s1"], r.Stores["g1"]
	r.Shards["s2"].Exec(`DROP SCHEMA tenant_a CASCADE`)
	s1.Exec(`INSERT INTO u (k, id, email) SELECT nullif(i % 10, 0), i, 'e' || i FROM generate_series(1, 30) i;
		INSERT INTO tenant_a.pets VALUES ('a:b', 'ann'), ('c\d', 'bob')`)
	r.Up()
	subscriber := r.Subscribe("bystander")
	// Capture ignores these transactions, so that the targets miss them.
	unseen := func(sql string) { s1.Exec(fmt.Sprintf(`SELECT shardstream_%s.skip(); %s`, r.Name, sql)) }
	backfilled := fmt.Sprintf(`SELECT sum((progress->>'rows')::int) FROM shardstream_%s.backfills`, r.Name)

	// A busy row, whose updates the targets skip.
	store.Exec(`DELETE FROM ` + r.EntriesTable("g1", "by_email") + ` WHERE id = '1:1'`)
	status, answer := r.AskSearch(http.MethodDelete, "/"+r.Name+"-u/_doc/1:1", "")
	require.Equal(t, http.StatusOK, status, "%s", answer)
	ctx, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		for ctx.Err() == nil {
			s1.Exec(`UPDATE u SET visits = visits + 1 WHERE id = 1`)
		}
	})
	requestRereads(t, r, "s1", "u", source.Reread{Identity: "1:1"})
	r.Must("wait")
	stop()
	writer.Wait()
	r.RequireRight()
	subscriber.RequireRight()

	// Missing, extra and changed rows, with no scan.
	before := rig.Value[int](s1, backfilled)
	unseen(`INSERT INTO u (k, id, email) VALUES (1, 31, 'new'), (NULL, 32, 'local');
		UPDATE u SET email = 'changed' WHERE id IN (2, 10); DELETE FROM u WHERE id IN (3, 20);
		UPDATE u SET email = 'large', note = repeat('x', 900000) WHERE id IN (4, 5, 6);
		DELETE FROM tenant_a.pets WHERE name = 'a:b'; UPDATE tenant_a.pets SET email = 'eve'`)
	var rows []source.Reread
	for _, identity := range []string{"1:31", `\@s1:32`, "2:2", `\@s1:10`, "3:3", `\@s1:20`, "4:4", "5:5", "6:6"} {
		old := "e" + identity[strings.LastIndex(identity, ":")+1:]
		rows = append(rows, source.Reread{Identity: identity, Places: []string{old}})
	}
	// None of these names a row. ClickHouse would take the first for 7:7.
	for _, identity := range []string{"7:07", "x:y", "8", "8:8:8", `\@s2:30`, ""} {
		rows = append(rows, source.Reread{Identity: identity, Places: []string{"e7", "e8", "e30"}})
	}
	requestRereads(t, r, "s1", "u", rows...)
	requestRereads(t, r, "s1", "pets", source.Reread{Identity: "tenant_gone:x"},
		source.Reread{Identity: `tenant_a:a\:b`, Places: []string{"ann"}},
		source.Reread{Identity: `tenant_a:c\\d`, Places: []string{"bob", "eve"}})
	r.RequireRight()
	require.Equal(t, before, rig.Value[int](s1, backfilled))
}
