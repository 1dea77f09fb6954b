package rig

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/goccy/go-yaml"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/shop"
	"github.com/shardstream/shardstream/internal/config"
)

// Timeout is how long a test waits for anything.
const Timeout = 4 * time.Minute

// Options describe a pipeline. The zero value is the empty shop on two shards and two stores of the shared servers.
type Options struct {
	// Servers has the Postgres server of each shard: s1, s2 and so on. nil stands for the shared server.
	Servers []*stack.Postgres
	// Stores is the number of index stores. 0 means two, and a negative number none.
	Stores int
	// Kafka is the shared broker if it is nil.
	Kafka *stack.Kafka
	// Schema is run on each shard. Tables and Indexes are YAML. All three are the shop's if Schema is empty.
	Schema, Tables, Indexes string
}

// Shards is Options.Servers for some shards on the shared server.
func Shards(count int) []*stack.Postgres { return make([]*stack.Postgres, count) }

// Rig is one pipeline, with its own name, databases and configuration file. It has not been set up.
type Rig struct {
	T      testing.TB
	Name   string
	Dir    string
	Kafka  *stack.Kafka
	Shards map[string]*Database
	Stores map[string]*Database
	// Binary, if it is set, is what commands and processes run in place of this checkout's.
	Binary string
	// Search and ClickHouse are set by WithSearch and WithAnalytics.
	Search     *stack.Search
	ClickHouse *stack.ClickHouse
	// Excused, if it is set, picks the rows that may differ between a view, such as "search orders", and the shards.
	Excused func(view, row string) bool

	settings map[string]any
}

// Database is a shard or a store, reached as its owner, who is no superuser.
type Database struct {
	stacktest.DB
	Server *stack.Postgres
	Pool   *pgxpool.Pool
	t      testing.TB

	history history
}

// New writes the configuration and creates the databases.
func New(t testing.TB, o Options) *Rig {
	t.Helper()
	if o.Schema == "" {
		o.Schema, o.Tables, o.Indexes = shop.Schema, cmp.Or(o.Tables, shop.Tables), cmp.Or(o.Indexes, shop.Indexes)
	}
	if o.Servers == nil {
		o.Servers = Shards(2)
	}
	if o.Kafka == nil {
		o.Kafka = stacktest.Kafka(t)
	}
	r := &Rig{
		T: t, Name: stacktest.Name("p"), Dir: t.TempDir(), Kafka: o.Kafka,
		Shards: map[string]*Database{}, Stores: map[string]*Database{}, settings: map[string]any{},
	}
	r.Set("name", "%s", r.Name)
	r.Set("kafka", `{brokers: %q, partitions: 4}`, strings.Join(o.Kafka.Addrs(), ","))
	r.Set("api.listen", `"127.0.0.1:0"`)
	r.Set("tables", "%s", o.Tables)
	for _, server := range o.Servers {
		r.AddShard(server).Exec(o.Schema)
	}
	for range cmp.Or(o.Stores, 2) {
		r.AddStore(nil)
	}
	if o.Indexes != "" {
		r.Set("gsi.indexes", "%s", o.Indexes)
	}
	return r
}

// NewDatabase creates a database on a server, or on the shared one if that is nil.
func NewDatabase(t testing.TB, server *stack.Postgres, options ...stacktest.DatabaseOption) *Database {
	t.Helper()
	if server == nil {
		server = stacktest.Postgres(t)
	}
	d := &Database{DB: stacktest.Database(t, server, options...), Server: server, t: t}
	d.Reconnect(d.URL)
	return d
}

// Reconnect points the test's own pool at a URL, as after a failover.
func (d *Database) Reconnect(url string) {
	cfg, err := pgxpool.ParseConfig(url)
	require.NoError(d.t, err)
	cfg.MaxConns, cfg.ConnConfig.RuntimeParams["client_encoding"] = 10, "UTF8"
	// A cached statement would fail after the test has altered its table.
	cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeDescribeExec
	pool, err := pgxpool.NewWithConfig(context.Background(), cfg)
	require.NoError(d.t, err)
	d.Pool = pool
	d.t.Cleanup(func() { go pool.Close() })
}

// AddShard adds an empty database as the next shard.
func (r *Rig) AddShard(server *stack.Postgres, options ...stacktest.DatabaseOption) *Database {
	name, d := fmt.Sprint("s", len(r.Shards)+1), NewDatabase(r.T, server, options...)
	r.Shards[name] = d
	r.Set("shards."+name+".url", "%q", d.URL)
	return d
}

// AddStore adds the next index store.
func (r *Rig) AddStore(server *stack.Postgres) *Database {
	name, d := fmt.Sprint("g", len(r.Stores)+1), NewDatabase(r.T, server)
	r.Stores[name] = d
	r.Set("gsi.stores."+name+".url", "%q", d.URL)
	return d
}

// Set puts a YAML value at a dotted path of the configuration, and writes the file. An empty value removes the key.
func (r *Rig) Set(path, format string, args ...any) {
	r.T.Helper()
	keys := strings.Split(path, ".")
	parent := r.mapping(keys[:len(keys)-1])
	var value any
	require.NoError(r.T, yaml.Unmarshal(fmt.Appendf(nil, format, args...), &value))
	key := keys[len(keys)-1]
	parent[key] = value
	if value == nil {
		delete(parent, key)
	}
	r.writeConfig()
}

// Merge adds the entries of a YAML mapping to the one at a dotted path, and writes the file.
func (r *Rig) Merge(path, entries string) {
	r.T.Helper()
	var added map[string]any
	require.NoError(r.T, yaml.Unmarshal([]byte(entries), &added))
	maps.Copy(r.mapping(strings.Split(path, ".")), added)
	r.writeConfig()
}

// mapping returns the mapping at a path of keys in the settings, and creates it if it is missing.
func (r *Rig) mapping(keys []string) map[string]any {
	found := r.settings
	for _, key := range keys {
		if found[key] == nil {
			found[key] = map[string]any{}
		}
		found = found[key].(map[string]any)
	}
	return found
}

func (r *Rig) writeConfig() {
	r.T.Helper()
	data, err := json.MarshalIndent(r.settings, "", "  ")
	require.NoError(r.T, err)
	require.NoError(r.T, os.WriteFile(r.ConfigPath()+".new", data, 0o600))
	require.NoError(r.T, os.Rename(r.ConfigPath()+".new", r.ConfigPath()))
}

// ConfigWith writes a copy of the configuration with another string at one dotted path, and returns the copy's path.
// Running processes, which watch the original file, do not see it.
func (r *Rig) ConfigWith(path, value string) string {
	r.T.Helper()
	other := &Rig{T: r.T, Dir: r.T.TempDir()}
	original, err := os.ReadFile(r.ConfigPath())
	require.NoError(r.T, err)
	require.NoError(r.T, json.Unmarshal(original, &other.settings))
	other.Set(path, "%q", value)
	return other.ConfigPath()
}

// ConfigPath is the file that commands find by default.
func (r *Rig) ConfigPath() string { return filepath.Join(r.Dir, "shardstream.yaml") }

// Config is the file as the product reads it.
func (r *Rig) Config() *config.Config {
	r.T.Helper()
	cfg, err := config.Load(r.ConfigPath())
	require.NoError(r.T, err)
	return cfg
}

// Exec runs SQL, which without arguments may be several statements in one transaction.
func (d *Database) Exec(sql string, args ...any) {
	d.t.Helper()
	if strings.Contains(sql, "RENAME") || strings.Contains(sql, "SET SCHEMA") {
		d.RememberNames()
	}
	_, err := d.Pool.Exec(context.Background(), sql, args...)
	require.NoError(d.t, err, sql)
}

// AsSuperuser runs SQL that the owner may not.
func (d *Database) AsSuperuser(sql string) {
	d.t.Helper()
	conn, err := pgx.Connect(context.Background(), d.SuperuserURL)
	require.NoError(d.t, err)
	defer conn.Close(context.Background())
	_, err = conn.Exec(context.Background(), sql)
	require.NoError(d.t, err, sql)
}

// Column runs a query of one column.
func Column[T any](d *Database, sql string, args ...any) []T {
	d.t.Helper()
	rows, _ := d.Pool.Query(context.Background(), sql, args...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	require.NoError(d.t, err, sql)
	return values
}

// Value runs a query of one value.
func Value[T any](d *Database, sql string, args ...any) T {
	d.t.Helper()
	values := Column[T](d, sql, args...)
	require.Len(d.t, values, 1, sql)
	return values[0]
}

// EachShard runs SQL on every shard.
func (r *Rig) EachShard(sql string, args ...any) {
	r.T.Helper()
	for _, shard := range r.Shards {
		shard.Exec(sql, args...)
	}
}

// Until polls a condition in the test's own goroutine.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for started := time.Now(); !holds(); {
		waited := time.Since(started)
		require.Less(t, waited, Timeout, "still waiting until %s", what)
		time.Sleep(min(5*time.Millisecond+waited/10, 200*time.Millisecond))
	}
}

// FillShop loads the shop, whose customers have about two orders each.
func (r *Rig) FillShop(merchants, orders int) *shop.Shop {
	r.T.Helper()
	pools := map[string]*pgxpool.Pool{}
	for name, shard := range r.Shards {
		pools[name] = shard.Pool
	}
	s, err := shop.New(pools, merchants, max(1, orders/2))
	require.NoError(r.T, err)
	require.NoError(r.T, s.Fill(context.Background(), orders))
	return s
}

// Write runs a load until stop, which fails the test if a write has failed or none was made.
func (r *Rig) Write(s *shop.Shop, load *shop.Load) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	r.T.Cleanup(cancel)
	ended := make(chan error, 1)
	go func() { ended <- load.Run(ctx, s) }()
	return func() {
		r.T.Helper()
		cancel()
		require.NoError(r.T, <-ended)
		require.Positive(r.T, load.Writes.Load())
	}
}
