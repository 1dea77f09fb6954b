package elastic

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
)

func TestAliasIsTakenOffEveryOtherIndex(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{})
	f.write(f.put("1", "1", "x"))
	alias, foreign, next := f.names.alias("notes"), "copy-of-"+f.cfg.Name, f.names.index(f.nextGeneration())
	must(t, "PUT", "/"+foreign+"/_doc/2?refresh=true", `{"id": 2}`)
	defer must(t, "DELETE", "/"+foreign, "")
	add := func(index string) object { return object{"add": object{"index": index, "alias": alias}} }
	remove := removeAliases(f.names.index(f.view), alias)
	for _, change := range []struct {
		cause   string
		actions []object
	}{
		{foreign, []object{add(foreign)}},
		{foreign, []object{remove, add(foreign)}},
		{next, []object{add(next)}},
		{next, []object{remove, add(next)}},
		{"hidden", []object{addHidden(f.names.index(f.view), alias)}},
	} {
		must(t, "POST", "/_aliases", string(aliasRequest(change.actions...).json()))
		_, err := f.Views(t.Context())
		require.NoError(t, err)
		require.True(t, f.Drifted(), change)
		require.NoError(t, f.checkAlias(t.Context(), "notes"))
		f.run(f.expectFindings(change.cause))
		f.expectFindings()
		f.expect(everything, "1:1")
	}
	must(t, "GET", "/"+foreign+"/_doc/2", "")
}

func TestAliasStaysWhereAnInterruptedSwapLeftIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{})
	next := f.nextGeneration()
	next.Serving = true
	f.run(f.Update(next)[:1])
	f.expectFindings()
}

func TestIndexUnderTheAliasNameIsReportedAndKept(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{})
	alias := f.names.alias("notes")
	must(t, "DELETE", f.indexPath()+"/_alias/"+alias, "")
	must(t, "PUT", "/"+alias, "")
	require.False(t, f.recorded().Lost)
	require.True(t, f.Drifted())
	require.Empty(t, f.expectFindings("has the name of the alias"))
	must(t, "DELETE", "/"+alias, "")
	f.run(f.expectFindings("is missing"))
	f.expectFindings()
}
