package clickhouse

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

// byHand runs statements, in which {db} is the analysts' database and {table} the storage table.
func (f *fixture) byHand(statements string) {
	f.t.Helper()
	names := strings.NewReplacer("{db}", f.public, "{table}", f.storage())
	for statement := range strings.SplitSeq(names.Replace(statements), ";") {
		ask(f.t, statement)
	}
}

// inspect gives the views, the text of all failures, and the steps that mend them.
func (f *fixture) inspect(drifted bool, what string) ([]sink.View, string, []managed.Step) {
	f.t.Helper()
	views, err := f.Views(f.t.Context())
	require.NoError(f.t, err, what)
	require.Equal(f.t, drifted, managed.Drifted(f.Target), what)
	found, steps, err := managed.Inspect(f.t.Context(), f.Target)
	require.NoError(f.t, err, what)
	var said string
	for _, failure := range found {
		said += failure.Error() + "\n"
	}
	return views, said, steps
}

func TestPutsBackTheAnalystsView(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{ShardColumn: true},
		shapeOf(t, id, col("it's\ta `(\"ü\\\n", typeOf("text")), col("select", typeOf("int4[]"))))
	f.apply(f.created(1, "1", "a", "{}"), f.created(2, "2", "b", "{}"))
	made := strings.Join(ask(t, "SHOW CREATE "+f.publicName("t")+" FORMAT TSVRaw"), "\n")
	edit := strings.NewReplacer("CREATE", "CREATE OR REPLACE", "_deleted = 0", "_deleted = 0 AND id = 1")
	for _, harm := range []string{
		"CREATE OR REPLACE VIEW {db}.t AS SELECT id FROM {table} WHERE id = 1",
		edit.Replace(made), // keeps the comment
		"DROP VIEW {db}.t",
		"RENAME TABLE {db}.t TO {db}.t_old",
		"DROP DATABASE {db}",
	} {
		f.byHand(harm)
		views, said, steps := f.inspect(true, harm)
		require.False(t, views[0].Lost, harm)
		require.Contains(t, said, f.publicName("t"), harm)
		_, err := managed.Plan(t.Context(), f, sinktest.Shapes(f.shape))
		require.NoError(t, err, "setup must get as far as the steps")
		require.NoError(t, managed.Run(t.Context(), steps), harm)
		require.Equal(t, []string{"1", "2"}, f.rows("id"), harm)
		_, said, _ = f.inspect(false, harm)
		require.Empty(t, said, harm)
	}
}

func TestReportsATableInTheViewsPlaceAndKeepsIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{}, shapeOf(t, id))
	f.byHand("DROP VIEW {db}.t; CREATE TABLE {db}.t ENGINE = Memory AS SELECT 7 AS x")
	_, said, steps := f.inspect(true, "")
	require.Contains(t, said, "rename or drop it")
	require.NoError(t, managed.Run(t.Context(), steps))
	require.NoError(t, f.Follow(t.Context(), f.view, f.shape))
	require.Equal(t, []string{"7"}, f.rows("x"))
}

func TestALateRepairUndoesNeitherASwapNorANewColumn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{}, shapeOf(t, id))
	next := managed.NewGeneration(f.Target, f.view, 2)
	next.Serving = false
	create, err := f.Create(next, sinktest.Shapes(f.shape)["t"])
	require.NoError(t, err)
	require.NoError(t, managed.Run(t.Context(), create))
	f.inspect(false, "during a rebuild")
	f.byHand("DROP VIEW {db}.t")
	_, _, late := f.inspect(true, "dropped")

	next.Serving = true
	require.NoError(t, managed.Run(t.Context(), f.Update(next)))
	f.inspect(false, "while both generations are recorded as serving")
	f.view, f.shape = next, shapeOf(t, id, col("added", id.Type))
	f.apply(f.created(1, "1", "2"))
	require.NoError(t, managed.Run(t.Context(), late))
	require.Equal(t, []string{"1\t2"}, f.rows("*"))
	f.inspect(false, "afterwards")
}
