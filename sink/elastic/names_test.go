package elastic

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestAnyTableGetsAnIndexOfItsOwn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{})
	tables := []string{
		"Notes", "notes.v1", `"notes.v1"`, "state", `a b/*?"<>|,#:`, "Заказы", "Товары", strings.Repeat(`é"`, 130),
	}
	shapes := sinktest.Shapes()
	f.config.Tables = map[string]config.SearchTable{}
	for _, name := range tables {
		f.config.Tables[name], shapes[name] = config.SearchTable{},
			append(shapes[name], sinktest.Table(name, "tenant int8", "id int8"))
	}
	batch := &sink.Batch{}
	for _, view := range sinktest.Install(t, f.Target, shapes) {
		change := sinktest.Change(shapes[view.Table][0], 0, nil, sinktest.Text("1", "1"))
		batch.Work = append(batch.Work, sinktest.Batch(view, change).Work...)
	}
	require.NoError(t, f.Apply(t.Context(), batch))
	f.expect(everything)
	for _, name := range tables {
		require.Len(t, hitsOf(t, must(t, "GET", "/"+names(f.cfg.Name).alias(name)+"/_search", "")), 1, name)
	}
	require.Len(t, hitsOf(t, must(t, "GET", "/"+f.cfg.Name+"-*/_search", "")), len(tables), "and no bookkeeping")
	require.Equal(t, "shop-sales.order_items", names("shop").alias("sales.order_items"))
}

func TestAnyColumnGetsAFieldOfItsOwn(t *testing.T) {
	t.Parallel()
	fields := map[string]string{
		"a": "a", "a.b": "a%2Eb", "a%2Eb": "a%252Eb", "a.keyword": "a%2Ekeyword", ".": "%2E", " ": "%20",
		"off %": "off %",
		"Größe": "Größe", `q"\`: `q"\`, "_private": "_private", "_id_": "_id__", "properties": "properties",
		"type": "type",
	}
	for _, reserved := range reservedFields {
		fields[reserved] = reserved + "_"
	}
	columns, values := []string{"tenant int8", "id int8"}, []string{"1", "1"}
	for column := range fields {
		columns, values = append(columns, column+" text"), append(values, "of "+column)
	}
	f := newFixture(t, sinktest.Table("odd", columns...), config.SearchTable{})
	row := f.put(values...)
	f.write(row)
	source := f.source("1:1")
	var filters []object
	for column, field := range fields {
		require.Equal(t, "of "+column, source[field])
		filters = append(filters, term(field+".keyword", "of "+column))
	}
	f.expect(string(mustJSON(allOf(filters...))), "1:1")
	f.expectAudited(row)
}

func TestAnyKeyGetsADocumentOfItsOwn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sinktest.Table("keys", "tenant text", "id text"), config.SearchTable{})
	huge, edge := strings.Repeat("é", 20_000), strings.Repeat("x", maxIDBytes-2)
	kept := []*sink.Change{
		f.put("a:b", "c"), f.put("a", "b:c"), f.put("a", edge), f.put("a", edge+"x"), f.put("\"\n", "/?#"),
		f.put("a", huge),
	}
	f.write(append(kept, f.put(huge, "1"), f.put(huge, "2"), f.put("", ""), f.put("b", huge))...)
	require.Len(t, f.search(everything), 10)

	batch := sinktest.Batch(f.view, f.del("b", huge))
	batch.Work[0].Sweeps = []sink.Sweep{{Below: f.version, Keys: []string{huge, ""}}}
	require.NoError(t, f.Apply(t.Context(), batch))
	f.expectAudited(kept...)
}

func FuzzColumnsNeverShareAField(f *testing.F) {
	f.Add("a.b", "a%2Eb")
	f.Add("_id", "_id_")
	f.Add(" ", "%20")
	f.Fuzz(func(t *testing.T, a, b string) {
		require.Equal(t, a == b, fieldName(a) == fieldName(b), fmt.Sprint(fieldName(a), fieldName(b)))
		require.NotContains(t, fieldName(a), ".")
		require.NotContains(t, reservedFields, fieldName(a))
	})
}
