package clickhouse

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/sinktest"
)

func TestMain(m *testing.M) { stacktest.Main(m) }

const null = sinktest.Null

var text = sinktest.Text

func configFor(t testing.TB, name string, tables map[string]config.AnalyticsTable) *config.Config {
	cfg := sinktest.Config(name)
	cfg.Analytics = &config.Analytics{URL: stacktest.ClickHouse(t).URL(), PurgeEvery: time.Hour, Tables: tables}
	return cfg
}

func open(t testing.TB, cfg *config.Config) *Target {
	targets, err := Kind.Open(cfg, nil)
	require.NoError(t, err)
	t.Cleanup(targets[0].Close)
	return targets[0].(*Target)
}

// ask runs a statement as an analyst would, with none of the target's code or settings. It gives the rows as TSV.
func ask(t testing.TB, statement string) []string {
	t.Helper()
	response, err := http.Post(stacktest.ClickHouse(t).HTTPURL(), "text/plain", strings.NewReader(statement))
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode, "%s\n%s", statement, body)
	if len(body) == 0 {
		return nil
	}
	return strings.Split(strings.TrimSuffix(string(body), "\n"), "\n")
}

// fixture is a pipeline with one view, which serves.
type fixture struct {
	*Target
	t     testing.TB
	cfg   *config.Config
	shape *schema.Table
	view  sink.View
}

func newFixture(t testing.TB, settings config.AnalyticsTable, shapes ...*schema.Table) *fixture {
	return install(t, configFor(t, stacktest.Name("p"), map[string]config.AnalyticsTable{shapes[0].Name: settings}),
		shapes...)
}

func install(t testing.TB, cfg *config.Config, shapes ...*schema.Table) *fixture {
	f := &fixture{Target: open(t, cfg), t: t, cfg: cfg, shape: shapes[0]}
	f.view = sinktest.Install(t, f.Target, sinktest.Shapes(shapes...))[0]
	return f
}

func (f *fixture) created(version int64, values ...string) *sink.Change {
	return sinktest.Change(f.shape, version, nil, text(values...))
}

func (f *fixture) deleted(version int64, values ...string) *sink.Change {
	return sinktest.Change(f.shape, version, text(values...), nil)
}

func (f *fixture) reread(version int64, values ...string) *sink.Change {
	change := f.created(version, values...)
	change.Op, change.Reloading = schema.Read, true
	return change
}

// batch packs the changes, as a consumer does.
func (f *fixture) batch(changes ...*sink.Change) *sink.Batch {
	return sinktest.Pack(f.t, f.Target, sinktest.Batch(f.view, changes...))
}

func (f *fixture) apply(changes ...*sink.Change) {
	f.t.Helper()
	require.NoError(f.t, f.Apply(f.t.Context(), f.batch(changes...)))
}

func (f *fixture) applySweeps(sweeps ...sink.Sweep) {
	f.t.Helper()
	batch := f.batch()
	batch.Work[0].Sweeps = sweeps
	require.NoError(f.t, f.Apply(f.t.Context(), batch))
}

// checkpoint stores a checkpoint of partition 0 that follows the view.
func (f *fixture) checkpoint(next int64, state *checkpoint.Source) {
	content := checkpoint.New(next)
	content.Views, content.Sources["a"] = []string{f.view.ID()}, state
	require.NoError(f.t,
		f.Apply(f.t.Context(), &sink.Batch{Checkpoints: []sink.Checkpoint{{Revision: next, Ledger: content.JSON()}}}))
}

// rows reads the analysts' view, in order.
func (f *fixture) rows(columns string, clauses ...string) []string {
	f.t.Helper()
	return ask(f.t, "SELECT "+columns+" FROM "+f.publicName(f.view.Name)+" "+strings.Join(clauses, " ")+" ORDER BY ALL")
}

func (f *fixture) storage() string { return f.table(storageName(f.view)) }

// stored gives the versions and tombstones of rows, without the marker, for a FROM clause.
func (f *fixture) stored() string {
	return "(SELECT *, _part FROM " + f.storage() + " WHERE _marker = 0)"
}

func (f *fixture) deadLetters() (identities []string) {
	deadLetters, total, err := f.DeadLetters(f.t.Context(), 100)
	require.NoError(f.t, err)
	require.Len(f.t, deadLetters, total)
	for _, deadLetter := range deadLetters {
		identities = append(identities, deadLetter.Identity)
	}
	return identities
}

// requireAudited checks that the auditor finds the rows of these changes and no others.
func (f *fixture) requireAudited(changes ...*sink.Change) {
	f.t.Helper()
	auditor, err := f.Audit(f.t.Context(), f.view, []*schema.Table{f.shape})
	require.NoError(f.t, err)
	var expected, scanned []managed.Item
	for _, change := range changes {
		item, _ := auditor.Expect(change.Table, change.After)
		expected = append(expected, item)
	}
	require.NoError(f.t, auditor.Scan(f.t.Context(), func(item managed.Item) error {
		scanned = append(scanned, item)
		return nil
	}))
	require.ElementsMatch(f.t, expected, scanned)
	fetched, err := auditor.Fetch(f.t.Context(), expected)
	require.NoError(f.t, err)
	require.ElementsMatch(f.t, expected, fetched)
}

func typeOf(name string) schema.Type {
	name, array := strings.CutSuffix(name, "[]")
	return schema.Type{Name: name, Modifier: -1, Array: array}
}

func numeric(precision, scale int32) schema.Type {
	return schema.Type{Name: "numeric", Modifier: (precision<<16 | scale&0x7ff) + 4}
}

// shapeOf makes table t, whose first column is both its keys.
func shapeOf(t testing.TB, columns ...schema.Column) *schema.Table {
	shape, err := schema.NewTable("t", columns, []string{columns[0].Name}, columns[0].Name)
	require.NoError(t, err)
	return shape
}

func col(name string, typ schema.Type) schema.Column { return schema.Column{Name: name, Type: typ} }

var id = col("id", typeOf("int8"))
