package assumptions_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// tampered is a pipeline on one shard, whose capture has a process of its own. users is a plain table, and events a
// partitioned one.
type tampered struct {
	*rig.Rig
	shard        *rig.Database
	capture, api *rig.Process
	serial       int
}

func newTampered(t *testing.T) *tampered {
	t.Helper()
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(1), Stores: 1,
		Schema: `CREATE TABLE users (tenant int, id int, email text, PRIMARY KEY (tenant, id));
			CREATE TABLE events (LIKE users INCLUDING ALL) PARTITION BY RANGE (id);
			CREATE TABLE events_0 PARTITION OF events FOR VALUES FROM (0) TO (100);
			INSERT INTO users SELECT i % 3, i, 'u' || i FROM generate_series(1, 9) i; INSERT INTO events TABLE users`,
		Tables:  `{users: {shard_key: tenant}, events: {shard_key: tenant}}`,
		Indexes: `{users: {table: users, columns: [email]}, events: {table: events, columns: [email]}}`,
	})
	r.Set("audit", "{rows_per_second: 0}")
	r.Must("setup")
	p := &tampered{Rig: r, shard: r.Shards["s1"], api: r.Start("--roles", "gsi,api")}
	p.startCapture()
	p.Wait()
	return p
}

func (p *tampered) startCapture() {
	p.capture = p.Start("--roles", "capture", "--listen", "127.0.0.1:0")
}

// own puts the name of the pipeline's schema and publication in place of each {own}.
func (p *tampered) own(sql string) string {
	return strings.ReplaceAll(sql, "{own}", "shardstream_"+p.Name)
}

// write runs SQL in which {write} gives one row of each table a new email. It returns that email.
func (p *tampered) write(sql string) (email string, committed time.Time) {
	p.serial++
	email = fmt.Sprint("new", p.serial)
	p.shard.Exec(strings.ReplaceAll(p.own(sql), "{write}", fmt.Sprintf(
		`UPDATE users SET email = '%s' WHERE id = 1; UPDATE events SET email = '%[1]s' WHERE id = 1`, email)))
	return email, time.Now()
}

// awaitFound waits until both indexes have an email. Until then no complete answer may be dated after its commit.
func (p *tampered) awaitFound(email string, committed time.Time) {
	p.T.Helper()
	rig.Until(p.T, email+" is found", func() bool {
		found := true
		for _, index := range []string{"users", "events"} {
			answer := p.api.Lookup(index, email)
			if answer.Status == http.StatusOK && len(answer.Matches) == 0 {
				require.True(p.T, answer.AsOf.Before(committed), "%s: %s", index, answer.Body)
			}
			found = found && len(answer.Matches) > 0
		}
		return found
	})
}

func (p *tampered) requireReported(cause string) {
	p.T.Helper()
	for _, command := range []string{"check", "status"} {
		outcome := p.Try(command)
		require.Equal(p.T, 1, outcome.Status, outcome.Output())
		require.Contains(p.T, strings.Join(strings.Fields(outcome.Output()), " "), p.own(cause), command)
	}
}

func (p *tampered) requireHealthy() {
	p.T.Helper()
	p.RequireRight()
	p.Must("check")
	// Capture's last error stays until it has noted some progress.
	rig.Until(p.T, "status has no problem", func() bool { return len(p.Status().Shards[0].Problems) == 0 })
}

// loads is the shard's era and the number of its backfills.
func (p *tampered) loads() string {
	return rig.Value[string](p.shard,
		p.own(`SELECT concat_ws(' ', era, (SELECT count(*) FROM {own}.backfills)) FROM {own}.state`))
}

func TestAnEditedPublicationIsMendedAndBackfilled(t *testing.T) {
	t.Parallel()
	p := newTampered(t)
	p.awaitFound(p.write(`ALTER PUBLICATION {own} SET (publish = 'insert'); {write}`))
	p.Wait()

	p.capture.Stop()
	email, committed := p.write(
		`ALTER PUBLICATION {own} SET TABLE {own}.signals, users WHERE (id > 1), events; {write}`)
	p.requireReported("table users: the publication has a row filter or a column list on public.users")
	p.startCapture()
	p.awaitFound(email, committed)
	p.requireHealthy()
}

func TestRowSecurityThatIsForcedOnAPartitionedTableIsReported(t *testing.T) {
	t.Parallel()
	p := newTampered(t)
	p.shard.Exec(`ALTER TABLE events_0 ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`)
	p.requireReported("table events: row-level security hides rows of partition public.events_0 from this role")
	p.awaitFound(p.write(`ALTER TABLE events_0 NO FORCE ROW LEVEL SECURITY; {write}`))
	p.shard.Exec(`ALTER TABLE events ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`)
	p.requireReported("table events: row-level security hides rows from this role")
}
