package rows_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

const (
	withLines      = itemsSchema + `CREATE TABLE lines (LIKE items INCLUDING ALL);`
	withLinesTable = `{items: {shard_key: tenant}, lines: {shard_key: tenant}}`
)

func TestRunningProcessPicksUpTablesAndIndexesThatAreAddedAndRemoved(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{
		Servers: rig.Shards(1), Schema: withLines, Tables: itemsTable, Indexes: itemsIndex,
	}).onEveryTarget()
	p.fill("items", 50)
	p.fill("lines", 50)
	api := p.Up()

	// A lock holds the load of the new table open, and the process is frozen until the lock is taken.
	p.Set("tables", withLinesTable)
	p.Set("gsi.indexes.lines_by_email", "{table: lines, columns: [email]}")
	p.onEveryTarget()
	api.Freeze()
	p.Must("setup")
	unlock := begin(t, p.s1, `LOCK lines`)
	api.Thaw()
	rig.Until(t, "the new table's load has begun", func() bool {
		return rig.Value[bool](p.s1,
			`SELECT EXISTS (SELECT FROM `+p.own("backfills")+` WHERE table_name = 'lines' AND era > 0)`)
	})
	p.s1.Exec(`INSERT INTO items VALUES (1, 100, 'meanwhile')`)
	rig.Until(t, "every target has a write made during the load", func() bool {
		answer := api.Lookup("by_email", "meanwhile")
		return answer.Complete && len(answer.Matches) == 1 && p.searchHas("meanwhile") == 1 &&
			p.analyticsHas("meanwhile") == 1
	})
	require.Equal(t, http.StatusServiceUnavailable, api.Lookup("lines_by_email", "user1").Status)
	unlock()
	p.RequireRight()

	p.Set("gsi.indexes.by_note", "{table: items, columns: [note]}")
	p.Must("setup")
	p.RequireRight()
	rig.Until(t, "the new index answers", func() bool { return len(api.Lookup("by_note", "note 1").Matches) == 1 })

	p.Set("tables", itemsTable)
	p.Set("gsi.indexes", itemsIndex)
	p.Set("search.tables.lines", "")
	p.Set("analytics.tables.lines", "")
	p.Must("setup")
	rig.Until(t, "the removed index is unknown", func() bool {
		return api.Lookup("by_note", "note 1").Status == http.StatusNotFound
	})
	published := len(p.Changes("lines"))
	p.step(p.s1, `UPDATE lines SET note = 'uncaptured'; UPDATE items SET note = 'captured'`)
	require.Len(t, p.Changes("lines"), published)
	require.NotContains(t, rig.Column[string](p.s1, `SELECT tablename::text FROM pg_publication_tables`), "lines")
	require.Equal(t, 1,
		rig.Value[int](p.Stores["g1"], `SELECT count(*) FROM pg_tables WHERE tablename LIKE 'entries%'`))
	status, _ := p.AskSearch(http.MethodGet, "/"+p.Alias("lines"), "")
	require.Equal(t, http.StatusNotFound, status)
	require.Empty(t, p.Analytics(`SELECT name FROM system.tables WHERE database IN ('`+p.Name+`', '_`+p.Name+
		`') AND name LIKE 'lines%'`))
	require.Empty(t, p.problems())
}

// searchHas and analyticsHas count the items with an email.
func (p *pipeline) searchHas(email string) int {
	return len(p.Documents("items", `{"term": {"email.keyword": "`+email+`"}}`))
}

func (p *pipeline) analyticsHas(email string) int {
	return len(p.Analytics(`SELECT id FROM ` + p.View("items") + ` WHERE email = '` + email + `'`))
}

func TestBackfillMendsExactlyWhatItsFlagsSelect(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{Schema: withLines, Tables: withLinesTable, Indexes: itemsIndex})
	p.WithSearch(nil, "{items: {}}")
	p.WithAnalytics(nil, "{items: {}, lines: {}}")
	p.fill("items", 4)
	p.fill("lines", 4)
	p.Up()
	// Each tenant has two rows in a table. One changes and one goes, in a transaction that the stream is told to skip.
	p.EachShard(`SELECT ` + p.own("signal") + `('{"skip": true}');
		UPDATE items SET email = 'mended'; DELETE FROM items WHERE id > 2;
		UPDATE lines SET email = 'mended'; DELETE FROM lines WHERE id > 2`)
	requireMended := func(search, analytics, index, lines int, flags ...string) {
		t.Helper()
		p.Must(append([]string{"backfill", "--wait"}, flags...)...)
		require.Equal(t, []int{search, analytics}, []int{p.searchHas("mended"), p.analyticsHas("mended")}, flags)
		// A tenant that is mended has one row fewer.
		require.Equal(t, []int{8 - search, 8 - analytics, 8 - index, 8 - lines}, []int{
			len(p.Documents("items", "")), len(p.Analytics(`SELECT id FROM ` + p.View("items"))),
			len(p.IndexEntries("by_email")), len(p.Analytics(`SELECT id FROM ` + p.View("lines"))),
		}, flags)
	}
	requireMended(1, 0, 0, 0, "--table", "items", "--key", "01", "--target", "search")
	requireMended(1, 2, 0, 0, "--table", "items", "--shard", "s2", "--target", "analytics")
	requireMended(2, 3, 1, 1, "--key", "2")
	requireMended(2, 3, 4, 1, "--target", "gsi")
	p.Must("backfill")
	p.RequireRight()

	for _, flags := range [][]string{
		{"--table", "nothing"}, {"--shard", "s9"}, {"--key", "one"}, {"--target", "nowhere"},
	} {
		outcome := p.Try(append([]string{"backfill"}, flags...)...)
		require.Equal(t, 2, outcome.Status, outcome.Output())
		require.Contains(t, outcome.Stderr, flags[1])
	}
}

func TestRejectedRowIsCountedListedAndRetried(t *testing.T) {
	t.Parallel()
	p := newItems(t, 0)
	p.WithSearch(nil, "{items: {mappings: {properties: {note: {type: integer}}}}}")
	p.WithAnalytics(nil, "{items: {}}")
	p.s1.Exec(`INSERT INTO items VALUES (1, 1, 'good', '1'), (2, 7, 'good', '2')`)
	process := p.Up()
	storage := "`_" + p.Name + "`.items_v1"
	p.Analytics(`ALTER TABLE ` + storage + ` ADD CONSTRAINT short CHECK length(coalesce(note, '')) < 5`)
	p.s1.Exec(`UPDATE items SET note = 'private words' WHERE id = 7; INSERT INTO items VALUES (2, 8, 'good', '3')`)
	p.Wait()

	requireDeadLetters := func(targets ...string) {
		t.Helper()
		var counted, listed []string
		for _, target := range p.Status().Targets {
			for range target.DeadLetters {
				counted = append(counted, target.Name)
			}
		}
		for _, dead := range rig.Decode[[]rig.DeadLetter](t, p.Must("dead-letters", "list", "--json")) {
			listed = append(listed, dead.Target)
		}
		require.ElementsMatch(t, targets, counted)
		require.ElementsMatch(t, targets, listed)
	}
	requireDeadLetters("search", "analytics")
	require.Equal(t, []int{2, 2}, []int{p.searchHas("good"), p.analyticsHas("good")},
		"the row's earlier version is gone, and the others are stored")
	list := p.Must("dead-letters", "list")
	require.Contains(t, list, "2:7")
	require.NotContains(t, list+process.Log(), "private words")

	status, answer := p.AskSearch(http.MethodPut, "/"+p.Alias("items")+"/_mapping",
		`{"properties": {"note": {"type": "integer", "ignore_malformed": true}}}`)
	require.Equal(t, http.StatusOK, status, string(answer))
	p.Must("dead-letters", "retry", "--wait")
	requireDeadLetters("analytics")
	p.Analytics(`ALTER TABLE ` + storage + ` DROP CONSTRAINT short`)
	p.Must("dead-letters", "retry", "--target", "analytics", "--wait")
	requireDeadLetters()
	p.RequireRight()
}
