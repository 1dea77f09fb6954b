package clickhouse

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestPlanRefusesSettingsThatCannotWorkAndNamesTheFix(t *testing.T) {
	t.Parallel()
	shape := shapeOf(t, id, col("at", typeOf("timestamptz")), col("score", typeOf("float8")))
	for fix, settings := range map[string]config.AnalyticsTable{
		`no shard has a column "nope"`:  {Columns: []string{"nope"}},
		"add it to columns":             {Columns: []string{"at"}, Types: map[string]string{"score": "String"}},
		`"at" names no copied column`:   {Columns: []string{"score"}, OrderBy: []string{"at"}},
		"is not one expression":         {PartitionBy: "id) SETTINGS x = (1"},
		"Decimal or String":             {OrderBy: []string{"score"}},
		"is not supported: use":         {Types: map[string]string{"at": "String, x Int8"}},
		"cannot hold the column's":      {Types: map[string]string{"at": "Int64"}},
		"could become one":              {Types: map[string]string{"id": "Float32"}},
		"toYYYYMMM":                     {PartitionBy: "toYYYYMMM(at)"},
		"deterministic":                 {OrderBy: []string{"id + rand()"}},
		"Mars/Olympus":                  {Types: map[string]string{"at": "DateTime('Mars/Olympus')"}},
		`"_version", which is not a co`: {OrderBy: []string{"id + _version"}},
	} {
		target := open(t, configFor(t, stacktest.Name("p"), map[string]config.AnalyticsTable{"t": settings}))
		_, err := managed.Plan(t.Context(), target, sinktest.Shapes(shape))
		assert.ErrorContains(t, err, "analytics.tables.t: ")
		assert.ErrorContains(t, err, fix)
	}
}

func TestLeavesTheUsersOwnTablesAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{}, shapeOf(t, id))
	require.NoError(t, managed.Run(t.Context(), f.Drop(f.view)))
	ask(t, "CREATE TABLE "+f.publicName("t")+" (x Int8) ENGINE = Memory")
	_, err := managed.Plan(t.Context(), f, sinktest.Shapes(f.shape))
	require.ErrorContains(t, err, "rename or drop it")
	require.NoError(t, managed.Run(t.Context(), f.Destroy()))
	require.Equal(t, []string{f.public},
		ask(t, "SELECT name FROM system.databases WHERE name IN ('"+f.public+"', '"+f.private+"')"))
	require.Empty(t, f.rows("x"))
}

func TestRefusesBookkeepingOfANewerFormat(t *testing.T) {
	t.Parallel()
	f := newFixture(t, config.AnalyticsTable{}, shapeOf(t, id))
	ask(t, "ALTER TABLE "+f.table(checkpointsTable)+" MODIFY COMMENT 'shardstream format 2'")
	_, err := f.Prepare(t.Context())
	require.ErrorContains(t, err, "upgrade shardstream")
	ask(t, "INSERT INTO "+f.table(viewsTable)+" (name, format) VALUES ('new', 2)")
	_, err = f.Views(t.Context())
	require.ErrorContains(t, err, "upgrade shardstream")
}

// The server has no Keeper, so it can parse these statements but not run them.
func TestStatementsForAClusterAreReplicatedAndParse(t *testing.T) {
	t.Parallel()
	cfg := configFor(t, "clustered", map[string]config.AnalyticsTable{"t": {}})
	cfg.Analytics.Cluster, cfg.Analytics.Replicated = "main", true
	target := open(t, cfg)
	_, err := target.Prepare(t.Context())
	require.ErrorContains(t, err, `no cluster "main"`)
	require.Equal(t, "auto", target.options.Settings["insert_quorum"])

	view := sink.View{Name: "t", Table: "t", Generation: 1, Serving: true}
	steps, err := target.Create(view, []*schema.Table{shapeOf(t, id)})
	require.NoError(t, err)
	require.Contains(t, steps[1].Text,
		"ReplicatedReplacingMergeTree('/clickhouse/shardstream/clustered/t_v1', '{replica}', _version, _deleted)")
	statements := []string{
		target.createDatabase(target.private).Text,
		target.alter(&storageTable{view: view}, []column{{name: "x", typ: simpleTypes["Int8"]}}),
	}
	for _, object := range target.bookkeepingObjects() {
		steps = append(steps, object.steps...)
	}
	for _, step := range slices.Concat(steps, target.Drop(view), target.Destroy()) {
		if !strings.HasPrefix(step.Text, "-- insert the marker") {
			statements = append(statements, step.Text)
		}
	}
	for _, statement := range statements {
		parsed := ask(t, "SELECT formatQuerySingleLine("+literal(statement)+")")[0]
		changesRows := strings.HasPrefix(parsed, "INSERT") || strings.Contains(parsed, "DELETE WHERE")
		assert.Equal(t, !changesRows, strings.Contains(parsed, " ON CLUSTER main"), parsed)
		if strings.HasPrefix(parsed, "CREATE TABLE") {
			assert.Regexp(t, "ENGINE = Replicated.* replicated_deduplication_window = 0", parsed)
		}
	}
}
