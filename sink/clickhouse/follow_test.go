package clickhouse

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestHoldsTheRowsOfEveryShardDuringARollout(t *testing.T) {
	t.Parallel()
	old := shapeOf(t, col("id", typeOf("int4")), col("n", typeOf("int2")), col("price", numeric(5, 2)),
		col("ratio", typeOf("float4")),
		col("day", typeOf("date")), col("code", typeOf("int4")), col("tags", typeOf("int4[]")), col("name",
			typeOf("text")))
	migrated := shapeOf(t, id, col("n", typeOf("int8")), col("price", numeric(20, 1)), col("ratio", typeOf("float8")),
		col("day", typeOf("timestamptz")), col("code", typeOf("text")), col("tags", typeOf("int8[]")), col("title",
			typeOf("text")))
	f := newFixture(t, config.AnalyticsTable{}, old)
	stale := open(t, f.cfg)
	require.NoError(t, stale.Follow(t.Context(), f.view, old))
	changes := []*sink.Change{
		f.created(1, "1", "7", "1.25", "0.1", "1960-01-02", "5", "{1}", "a"),
		sinktest.Change(migrated, 2, nil,
			text("5000000000", "6000000000", "1234567890123456789.5", "0.1", january, "x", "{7000000000}", "b")),
		f.created(3, "3", "8", "2.50", "NaN", "infinity", "6", "{2}", "c"),
		f.created(4, "4", "8", "2.50", "0.3", "infinity", "6", "{2}", "d"),
	}
	f.apply(changes[0])
	require.NoError(t, f.Follow(t.Context(), f.view, migrated))
	f.apply(changes[1])
	require.NoError(t, stale.Apply(t.Context(), sinktest.Pack(t, stale, sinktest.Batch(f.view, changes[2]))))
	require.NoError(t, f.Follow(t.Context(), f.view, old))
	f.apply(changes[3])

	require.Equal(t, []string{
		"1\t7\t1.25\t5\t[1]\ta\t\\N", "5000000000\t6000000000\t1234567890123456789.5\tx\t[7000000000]\t\\N\tb",
	},
		f.rows("id, n, price, code, tags, name, title", "WHERE id NOT IN (3, 4)"))
	f.requireAudited(changes...)
}

func TestRefusesWhatOnlyARebuildCanFollow(t *testing.T) {
	t.Parallel()
	base := []schema.Column{id, col("flag", typeOf("bool")), col("price", numeric(5, 2)), col("n", typeOf("int4"))}
	f := newFixture(t, config.AnalyticsTable{OrderBy: []string{"price"}, Types: map[string]string{"n": "UInt8"}},
		shapeOf(t, base...))
	for i, changed := range []schema.Column{
		col("renamed", id.Type), col("flag", typeOf("int4")), col("price", numeric(9, 2)), col("n", typeOf("date")),
	} {
		columns := append([]schema.Column{}, base...)
		columns[i] = changed
		err := f.Follow(t.Context(), f.view, shapeOf(t, append(columns, col("added", id.Type))...))
		require.ErrorAs(t, err, new(sink.CannotFollow))
		require.Equal(t, i%2 == 0, sink.IsRekeyed(err.Error()), "only a change to the sort key needs no operator")
		require.ErrorContains(t, err, "rebuild")
		require.ErrorContains(t, err, changed.Name)
	}
	require.Len(t, ask(t, "DESCRIBE "+f.publicName("t")), len(base))
}

func TestARebuildHoldsShardsThatDisagreeAsText(t *testing.T) {
	t.Parallel()
	other := shapeOf(t, id, col("v", typeOf("int4[]")))
	f := newFixture(t, config.AnalyticsTable{}, shapeOf(t, id, col("v", typeOf("bool"))), other)
	f.apply(f.created(1, "1", "t"), sinktest.Change(other, 2, nil, text("2", "{1,2}")))
	require.Equal(t, []string{"1\tt", "2\t{1,2}"}, f.rows("*"))
}

func TestProcessesThatFollowAtOnceLoseNoColumn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{}, shapeOf(t, id, col("n", numeric(3, 0))))
	var g errgroup.Group
	for i := range int32(5) {
		process, shape := open(t, f.cfg),
			shapeOf(t, id, col("n", numeric(10+i, 0)), col(fmt.Sprint("added", i), id.Type))
		g.Go(func() error { return process.Follow(t.Context(), f.view, shape) })
	}
	require.NoError(t, g.Wait())
	columns := ask(t, "DESCRIBE "+f.publicName("t"))
	require.Len(t, columns, 7)
	require.Contains(t, columns[1], "Decimal(14, 0)")
}

func TestASlowerProcessCannotNarrowAColumn(t *testing.T) {
	t.Parallel()
	withN := func(name string) *schema.Table { return shapeOf(t, id, col("n", typeOf(name))) }
	f := newFixture(t, config.AnalyticsTable{}, withN("int2"))
	read, err := f.readStorageTable(t.Context(), f.view)
	require.NoError(t, err)
	alterations, err := read.alterations(withN("int4"))
	require.NoError(t, err)
	require.NoError(t, f.Follow(t.Context(), f.view, withN("int8")))
	require.Error(t, f.exec(t.Context(), f.alter(read, alterations)))
	require.Contains(t, ask(t, "DESCRIBE "+f.storage())[1], "Int64")
}

func TestEachGenerationKeepsToItsOwnSpec(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{Columns: []string{"a"}},
		shapeOf(t, id, col("a", id.Type), col("b", id.Type)))
	edited := open(t, configFor(t, f.cfg.Name, map[string]config.AnalyticsTable{
		"t": {Columns: []string{"b"}, OrderBy: []string{"b"}},
	}))
	planned, err := managed.Plan(t.Context(), edited, sinktest.Shapes(f.shape))
	require.NoError(t, err)
	next := planned[0]
	next.Generation, next.Nonce = f.view.Generation+1, "next"
	steps, err := edited.Create(next, []*schema.Table{f.shape})
	require.NoError(t, err)
	require.NoError(t, managed.Run(t.Context(), steps))

	changes := []*sink.Change{f.created(1, "1", "2", "3")}
	require.NoError(t, edited.Apply(t.Context(), sinktest.Pack(t, edited, &sink.Batch{
		Work: []*sink.Work{{View: f.view, Changes: changes}, {View: next, Changes: changes}},
	})))
	require.Equal(t, []string{"1\t2"}, f.rows("*"))
	next.Serving = true
	require.NoError(t, managed.Run(t.Context(), append(edited.Update(next), edited.Drop(f.view)...)))
	require.Equal(t, []string{"1\t3"}, f.rows("*"))
}
