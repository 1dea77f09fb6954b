package rows_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// Most tests use these rows: tenant 1 and 2 on the first shard, 3 and 4 on the second.
const (
	itemsSchema = `CREATE TABLE items (tenant int NOT NULL, id int, email text, note text, PRIMARY KEY (tenant, id));`
	itemsTable  = `{items: {shard_key: tenant}}`
	itemsIndex  = `{by_email: {table: items, columns: [email], include: [note]}}`
)

// pipeline is a rig with one index store, and with its first two shards at hand.
type pipeline struct {
	*rig.Rig
	t      *testing.T
	s1, s2 *rig.Database
}

func newPipeline(t *testing.T, o rig.Options) *pipeline {
	t.Helper()
	o.Stores = 1
	r := rig.New(t, o)
	r.Set("kafka.partitions", "2")
	return &pipeline{r, t, r.Shards["s1"], r.Shards["s2"]}
}

// newItems has one shard with some items, and only the index.
func newItems(t *testing.T, rows int) *pipeline {
	t.Helper()
	p := newPipeline(t, rig.Options{
		Servers: rig.Shards(1), Schema: itemsSchema, Tables: itemsTable, Indexes: itemsIndex,
	})
	p.fill("items", rows)
	return p
}

// fill gives each shard some rows in a table that starts with the columns of items.
func (p *pipeline) fill(table string, rows int) {
	p.t.Helper()
	for i := range len(p.Shards) {
		p.Shards[fmt.Sprint("s", i+1)].Exec(`INSERT INTO `+table+` (tenant, id, email, note)
			SELECT $1::int + n % 2, n, 'user' || n, 'note ' || n FROM generate_series(1, $2::int) n`, 1+2*i, rows)
	}
}

// onEveryTarget gives every table to search and ClickHouse too.
func (p *pipeline) onEveryTarget() *pipeline {
	p.t.Helper()
	tables := map[string]struct{}{}
	for _, name := range p.Config().TableNames() {
		tables[name] = struct{}{}
	}
	p.WithSearch(nil, asJSON(p.t, tables))
	p.WithAnalytics(nil, asJSON(p.t, tables))
	return p
}

// upSeparately is Up with capture in a process of its own.
func (p *pipeline) upSeparately() (capture, targets *rig.Process) {
	p.t.Helper()
	p.Must("setup")
	capture, targets = p.startCapture(), p.Start("--roles", "gsi,search,analytics,api")
	p.Wait()
	return capture, targets
}

func (p *pipeline) startCapture() *rig.Process {
	return p.Start("--roles", "capture", "--listen", "127.0.0.1:0")
}

// step runs SQL on a shard, and requires that every target follows.
func (p *pipeline) step(shard *rig.Database, statements ...string) {
	p.t.Helper()
	for _, sql := range statements {
		shard.Exec(sql)
	}
	p.t.Log(statements)
	p.RequireRight()
}

// own names a table that the pipeline keeps on each shard.
func (p *pipeline) own(table string) string { return "shardstream_" + p.Name + "." + table }

// awaitHeartbeats lets capture show that it is alive some more times, about a second apart.
func (p *pipeline) awaitHeartbeats(shard *rig.Database, beats int64) {
	p.t.Helper()
	beat := func() int64 { return rig.Value[int64](shard, `SELECT beat FROM `+p.own("state")) }
	goal := beat() + beats
	rig.Until(p.t, "capture has had its heartbeats", func() bool { return beat() >= goal })
}

// copied is how many rows the shard's open backfills have recorded as safe in Kafka.
func (p *pipeline) copied(shard *rig.Database) int {
	return rig.Value[int](shard,
		`SELECT coalesce(sum((progress ->> 'rows')::int), 0) FROM `+p.own("backfills")+` WHERE finished_at IS NULL`)
}

// work is what a shard's backfills have done so far.
type work struct{ Backfills, Rows int }

func (p *pipeline) backfills(shard *rig.Database) work {
	all := `FROM ` + p.own("backfills")
	return work{
		rig.Value[int](shard, `SELECT count(*) `+all),
		rig.Value[int](shard, `SELECT coalesce(sum((progress ->> 'rows')::int), 0) `+all),
	}
}

// awaitProblem waits until status reports some text, and gives all that it reports.
func (p *pipeline) awaitProblem(text string) (report string) {
	p.t.Helper()
	rig.Until(p.t, "status reports "+text, func() bool {
		report = p.problems()
		return strings.Contains(report, text)
	})
	return report
}

func (p *pipeline) problems() string {
	var problems []string
	status := p.Status()
	for _, shard := range status.Shards {
		problems = append(problems, shard.Problems...)
	}
	for _, target := range status.Targets {
		problems = append(problems, target.Problems...)
	}
	return strings.Join(problems, "\n")
}

// awaitResumed waits for paused views, which `wait` does not, and requires that they are right.
func (p *pipeline) awaitResumed() {
	p.t.Helper()
	rig.Until(p.t, "status reports no problem", func() bool { return p.problems() == "" })
	p.RequireRight()
}

// controls lists the first partition's control records of one kind, such as begin or sweep.
func (p *pipeline) controls(kind string) []rig.Record {
	return slices.DeleteFunc(p.Records(), func(r rig.Record) bool {
		return r.Partition != 0 || !strings.HasPrefix(r.Header["control"], `{"`+kind+`"`)
	})
}

// reads lists the rows that backfills have published for a table.
func (p *pipeline) reads(table string) []rig.Change {
	return slices.DeleteFunc(p.Changes(table), func(c rig.Change) bool { return c.Op != "r" })
}

// begin opens a transaction that has run some SQL.
func begin(t *testing.T, shard *rig.Database, sql string) (commit func()) {
	t.Helper()
	tx, err := shard.Pool.Begin(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	_, err = tx.Exec(t.Context(), sql)
	require.NoError(t, err)
	return func() { require.NoError(t, tx.Commit(t.Context())) }
}

func version(shard *rig.Database) int {
	return rig.Value[int](shard, `SELECT current_setting('server_version_num')::int / 10000`)
}

func quoted(name string) string { return pgx.Identifier{name}.Sanitize() }
