package stream_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

const (
	schemaSQL = `
		CREATE TABLE users (tenant bigint NOT NULL, id bigint PRIMARY KEY, email text, n bigint NOT NULL DEFAULT 0,
			body text);
		CREATE TABLE notes (LIKE users INCLUDING ALL)`
	tables  = `{users: {shard_key: tenant}, notes: {shard_key: tenant}}`
	indexes = `{users: {table: users, columns: [email], include: ["n"]},
		notes: {table: notes, columns: [email], include: ["n"]}}`
)

// pipeline is a rig with one store, and with s1 as its shard of interest.
type pipeline struct {
	*rig.Rig
	shard *rig.Database
}

// newPipeline has one shard on the shared server, unless the options say otherwise.
func newPipeline(t *testing.T, o rig.Options) *pipeline {
	t.Helper()
	if o.Schema == "" {
		o.Schema, o.Tables, o.Indexes = schemaSQL, tables, indexes
	}
	if o.Servers == nil {
		o.Servers = rig.Shards(1)
	}
	o.Stores = 1
	r := rig.New(t, o)
	return &pipeline{r, r.Shards["s1"]}
}

func onOwnServer(t *testing.T) *pipeline {
	t.Helper()
	return newPipeline(t, rig.Options{Servers: []*stack.Postgres{stacktest.NewPostgres(t, stack.PostgresOptions{})}})
}

// insert makes rows whose email is "u" and their id.
func insert(table string, from, to int) string {
	return fmt.Sprintf(`INSERT INTO %s (tenant, id, email) SELECT i %% 16, i, 'u' || i FROM generate_series(%d, %d) i;`,
		table, from, to)
}

// upSeparately runs capture in a process of its own, which can be killed without a wait for the consumer group.
// pairs are old and new strings to replace in that process's configuration.
func (p *pipeline) upSeparately(pairs ...string) (capture, api *rig.Process) {
	p.T.Helper()
	p.Must("setup")
	capture, api = p.startCapture(pairs...), p.Start("--roles", "gsi,api")
	p.Wait()
	return capture, api
}

func (p *pipeline) startCapture(pairs ...string) *rig.Process {
	p.T.Helper()
	config, err := os.ReadFile(p.ConfigPath())
	require.NoError(p.T, err)
	path := p.ConfigPath() + stacktest.Name(".capture")
	require.NoError(p.T, os.WriteFile(path, []byte(strings.NewReplacer(pairs...).Replace(string(config))), 0o600))
	return p.Start("--roles", "capture", "--listen", "127.0.0.1:0", "-c", path)
}

// upBehindKafkaProxy is upSeparately with a proxy between capture and Kafka.
func (p *pipeline) upBehindKafkaProxy() (proxy *stacktest.Proxy, capture, api *rig.Process) {
	p.T.Helper()
	proxy = stacktest.NewKafkaProxy(p.T, p.Kafka)
	capture, api = p.upSeparately(p.Kafka.Addrs()[0], proxy.Addr())
	return proxy, capture, api
}

// own names the pipeline's schema and publication on a shard.
func (p *pipeline) own() string { return "shardstream_" + p.Name }

func (p *pipeline) slot() string { return p.own() + "__s1" }

func (p *pipeline) lsn() string {
	return rig.Value[string](p.shard, `SELECT pg_current_wal_insert_lsn()::text`)
}

// slotIs tells whether the slot exists and meets a condition on pg_replication_slots.
func (p *pipeline) slotIs(condition string) bool {
	return rig.Value[bool](p.shard,
		`SELECT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1 AND `+condition+`)`, p.slot())
}

func (p *pipeline) awaitSlot(condition string) {
	p.T.Helper()
	rig.Until(p.T, "the slot has "+condition, func() bool { return p.slotIs(condition) })
}

func (p *pipeline) awaitHeartbeats(count int64) {
	p.T.Helper()
	beat := func() int64 { return rig.Value[int64](p.shard, `SELECT beat FROM `+p.own()+`.state`) }
	goal := beat() + count
	rig.Until(p.T, "capture has written its heartbeats", func() bool { return beat() >= goal })
}

func (p *pipeline) era() int { return rig.Value[int](p.shard, `SELECT era FROM `+p.own()+`.state`) }

// watchBackfills gives a function that lists the tables whose backfill has been asked for since.
func (p *pipeline) watchBackfills() func() []string {
	last := rig.Value[int64](p.shard, `SELECT max(id) FROM `+p.own()+`.backfills`)
	return func() []string {
		return rig.Column[string](p.shard,
			`SELECT DISTINCT table_name FROM `+p.own()+`.backfills WHERE id > $1 ORDER BY 1`, last)
	}
}

// awaitFound waits until a lookup finds a user that has been committed. Until then, no complete answer may be dated
// after the commit, since it would guarantee that there is no such user.
func (p *pipeline) awaitFound(api *rig.Process, email string, committed time.Time) {
	p.T.Helper()
	rig.Until(p.T, email+" is found", func() bool {
		answer := api.Lookup("users", email)
		if answer.Status == http.StatusOK && len(answer.Matches) == 0 {
			require.True(p.T, answer.AsOf.Before(committed), answer.Body)
		}
		return len(answer.Matches) > 0
	})
}

func (p *pipeline) awaitStatus(what string, status int, ask func() rig.Answer) {
	p.T.Helper()
	rig.Until(p.T, fmt.Sprint(what, " answers ", status), func() bool { return ask().Status == status })
}

func (p *pipeline) awaitHealth(process *rig.Process, status int) {
	p.T.Helper()
	p.awaitStatus("/healthz", status, func() rig.Answer { return process.Get("/healthz") })
}

// mustFail runs a command that has to exit with 1, and gives its output.
func (p *pipeline) mustFail(args ...string) string {
	p.T.Helper()
	outcome := p.Try(args...)
	require.Equal(p.T, 1, outcome.Status, outcome.Output())
	return outcome.Output()
}

func withTimeout(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
	t.Cleanup(cancel)
	return ctx
}
