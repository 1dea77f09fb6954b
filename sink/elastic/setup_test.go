package elastic

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func configured(t *testing.T, text string) (table config.SearchTable) {
	require.NoError(t, json.Unmarshal([]byte(text), &table))
	return table
}

func TestUsersColumnsMappingsAndSettingsAreHonoured(t *testing.T) {
	t.Parallel()
	table := sinktest.Table("items", "tenant int8", "id int8", "title text", "state text", "price numeric",
		"spec jsonb", "secret text")
	f := newFixture(t, table, configured(t, `{
		"columns": ["title", "state", "price", "spec"],
		"settings": {"number_of_shards": 2, "index": {"analysis": {"analyzer": {"cased": {"tokenizer": "standard"}}}}},
		"mappings": {"properties": {
			"title": {"analyzer": "cased", "copy_to": "all"}, "all": {"type": "text"},
			"state": {"type": "keyword"}, "price": {"type": "keyword"},
			"spec": {"properties": {"watts": {"type": "long"}}}}}}`))
	f.config.Tables = nil // a view goes by its recorded spec
	require.NoError(t, f.Follow(t.Context(), f.view, table))
	f.write(f.put("1", "1", "Red Lamp", "In Stock", "NaN", `{"watts": 100}`, "hidden"))

	f.expect(`{"match":{"title":"lamp"}}`)
	for _, query := range []string{
		`{"match":{"title":"Lamp"}}`, `{"term":{"title.keyword":"Red Lamp"}}`, `{"match":{"all":"lamp"}}`,
		`{"term":{"state":"In Stock"}}`, `{"term":{"price":"NaN"}}`, `{"range":{"spec.watts":{"gt":99}}}`,
		`{"term":{"tenant":1}}`,
	} {
		f.expect(query, "1:1")
	}
	require.NotContains(t, f.source("1:1"), "secret")
	require.Contains(t, string(must(t, "GET", f.indexPath()+"/_settings", "")), `"number_of_shards":"2"`)
}

func TestPlanRefusesWhatCouldNotWork(t *testing.T) {
	t.Parallel()
	f := unprepared(t, stacktest.Name("p"), notes, config.SearchTable{})
	for text, message := range map[string]string{
		`{"columns": ["nite"]}`: `no shard has column "nite"`,
		`{"mappings": {"properties": {"nite": {"type": "text"}}}}`:       "nite is no stored column",
		`{"mappings": {"properties": {"note": "keyword"}}}`:              "must be a mapping",
		`{"mappings": {"properties": {"note": {"type": "txet"}}}}`:       "txet",
		`{"mappings": {"properties": {"note": {"analyzer": "elvish"}}}}`: "elvish",
		`{"mappings": {"note": {"type": "keyword"}}}`:                    "unsupported parameters",
		`{"mappings": {"_source": {"enabled": false}}}`:                  "remove _source",
		`{"settings": {"number_of_shrads": 1}}`:                          "number_of_shrads",
		`{"settings": {"index": {"default_pipeline": "p"}}}`:             "remove index.default_pipeline",
	} {
		f.config.Tables["notes"] = configured(t, text)
		_, err := managed.Plan(t.Context(), f, sinktest.Shapes(notes))
		assert.ErrorContains(t, err, "search.tables.notes: ", text)
		assert.ErrorContains(t, err, message, text)
	}

	f.config.Tables["notes"] = config.SearchTable{}
	_, err := managed.Plan(t.Context(), f,
		sinktest.Shapes(notes, sinktest.Table("notes", "tenant int8", "id int8", "note int4")))
	require.ErrorContains(t, err, "finish the migration")

	must(t, "PUT", "/"+f.cfg.Name+"-notes", "")
	_, err = managed.Plan(t.Context(), f, sinktest.Shapes(notes))
	require.ErrorContains(t, err, "is not the pipeline's")
}

func TestBookkeepingOfANewerReleaseIsRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{})
	must(t, "PUT", "/"+f.names.state()+"/_mapping", `{"_meta":{"format":2}}`)
	must(t, "PUT", "/"+f.names.state()+"/_doc/registry", `{"format":2}`)
	_, err := f.Prepare(t.Context())
	require.ErrorContains(t, err, "upgrade shardstream")
	_, err = f.Views(t.Context())
	require.ErrorContains(t, err, "upgrade shardstream")
}

func TestIndexHoldsTheUnionOfShapesDuringARollout(t *testing.T) {
	t.Parallel()
	narrow := sinktest.Table("t", "tenant int4", "id int2", "ratio float4", "name varchar", "gone text")
	wide := sinktest.Table("t", "tenant int8", "id int8", "ratio float8", "name text", "added jsonb")
	f := newFixture(t, narrow, config.SearchTable{})
	require.NoError(t, f.open(serverURL(t)).Follow(t.Context(), f.view, wide))
	old, widened := f.put("1", "1", "0.5", "Ann", "here"),
		sinktest.Change(wide, 1, nil, sinktest.Text("2", "5000000000", "1e+300", "Bo", `{"k": "v"}`))
	f.write(old, widened)
	f.expect(`{"match":{"gone":"here"}}`, "1:1")
	f.expect(`{"term":{"added.k":"v"}}`, "2:5000000000")
	f.expectAudited(old, widened)

	err := f.Follow(t.Context(), f.view, sinktest.Table("t", "tenant int8", "id int8", "ratio text"))
	require.ErrorAs(t, err, new(sink.CannotFollow))
	require.ErrorContains(t, err, `column "ratio"`)
	require.ErrorContains(t, err, "`shardstream rebuild search`")
	require.NoError(t, f.Follow(t.Context(), f.view, narrow))
}

func TestWritesNeverCreateADeletedIndexAndARebuildReplacesIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, notes, config.SearchTable{})
	must(t, "DELETE", f.indexPath(), "")
	require.ErrorContains(t, f.try(f.put("1", "1", "x")), "an index is missing")
	require.ErrorContains(t, f.try(f.del("1", "1", "x")), "an index is missing")
	f.expectDeadLetters()

	f.view.Frozen = true
	f.run(f.Update(f.view))
	f.view.Frozen = false
	next := f.nextGeneration()
	views, err := f.Views(t.Context())
	require.NoError(t, err)
	require.Equal(t, []bool{true, false}, []bool{views[0].Frozen, views[1].Frozen})

	f.run(append(append(f.Drop(f.view), f.Drop(next)...), f.Destroy()...))
	require.Error(t, f.Apply(t.Context(), &sink.Batch{Checkpoints: []sink.Checkpoint{{Revision: 1}}}))
	require.JSONEq(t, "{}", string(must(t, "GET", "/"+f.cfg.Name+".*?expand_wildcards=all", "")))
}
