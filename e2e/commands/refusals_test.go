package commands_test

import (
	"net"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/broker"
)

// closedPort is a loopback address that this test held a moment ago.
func closedPort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// footprint counts what the pipeline has put in a database.
func footprint(d *rig.Database) int {
	return rig.Value[int](d, `SELECT (SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'shardstream%')
		+ (SELECT count(*) FROM pg_publication)
		+ (SELECT count(*) FROM pg_replication_slots WHERE database = current_database())`)
}

func hasTopic(t *testing.T, r *rig.Rig) bool {
	cfg := r.Config()
	cfg.Kafka.Brokers = r.Kafka.Addrs()
	kafka, err := broker.New(cfg)
	require.NoError(t, err)
	defer kafka.Close()
	_, err = kafka.Partitions(t.Context(), kafka.Changes)
	if err != nil {
		require.ErrorIs(t, err, broker.ErrNoTopic)
	}
	return err == nil
}

func requireUntouched(t *testing.T, r *rig.Rig) {
	t.Helper()
	for _, databases := range []map[string]*rig.Database{r.Shards, r.Stores} {
		for name, d := range databases {
			require.Zero(t, footprint(d), name)
			require.Zero(t, rig.Value[int](d, `SELECT count(*) FROM pg_class WHERE relreplident = 'f'`), name)
		}
	}
	require.False(t, hasTopic(t, r))
}

func TestSetupNamesTheFixAndChangesNothing(t *testing.T) {
	t.Parallel()
	replica := stacktest.NewPostgres(t, stack.PostgresOptions{Settings: map[string]string{"wal_level": "replica"}})
	for name, c := range map[string]struct {
		servers []*stack.Postgres
		spoil   func(r *rig.Rig)
		says    string
	}{
		"wrong wal_level": {
			servers: []*stack.Postgres{nil, replica}, spoil: func(*rig.Rig) {},
			says: "ALTER SYSTEM SET wal_level = logical",
		},
		"unreachable shard": {
			spoil: func(r *rig.Rig) { r.Set("shards.s2.url", `"postgres://app:hush@%s/shop"`, closedPort(t)) },
			says:  "check that the server is up",
		},
		"unreachable store": {
			spoil: func(r *rig.Rig) {
				r.Set("gsi.stores.g2.url", `"postgres://app:hush@%s/gsi"`, closedPort(t))
			}, says: "gsi.g2",
		},
		"unreachable Kafka": {
			spoil: func(r *rig.Rig) { r.Set("kafka.brokers", "%q", closedPort(t)) }, says: "kafka.brokers",
		},
		"too few brokers": {spoil: func(r *rig.Rig) { r.Set("kafka.replication", "5") }, says: "kafka.replication"},
		"no such database": {spoil: func(r *rig.Rig) {
			r.Set("shards.s2.url", "%q", r.Shards["s2"].Server.DatabaseURL("absent"))
		}, says: "create the database"},
		"one database twice": {
			spoil: func(r *rig.Rig) { r.Set("shards.s2.url", "%q", r.Shards["s1"].SuperuserURL) },
			says:  "same database as shard s1",
		},
		"no REPLICATION": {spoil: func(r *rig.Rig) {
			r.Shards["s2"].AsSuperuser("ALTER ROLE " + r.Shards["s2"].Role + " NOREPLICATION")
		}, says: "_owner REPLICATION"},
		"no CREATE": {spoil: func(r *rig.Rig) {
			r.Shards["s2"].AsSuperuser("REVOKE CREATE ON DATABASE " + r.Shards["s2"].Name + " FROM " +
				r.Shards["s2"].Role)
		}, says: "GRANT CREATE ON DATABASE"},
		"not the owner": {
			spoil: func(r *rig.Rig) { r.Shards["s2"].AsSuperuser("ALTER TABLE orders OWNER TO CURRENT_USER") },
			says:  "does not own it",
		},
		"misspelt table": {
			spoil: func(r *rig.Rig) { r.Set("tables.Orders", "{shard_key: merchant_id}") }, says: "case-sensitive",
		},
		"misspelt index column": {
			spoil: func(r *rig.Rig) { r.Set("gsi.indexes.orders_by_email.columns", "[email]") },
			says:  `no captured column "email"`,
		},
		"misspelt exclusion": {
			spoil: func(r *rig.Rig) { r.Set("tables.orders.exclude", "[notes]") }, says: `no column "notes" to exclude`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t, rig.Options{Servers: c.servers})
			c.spoil(r)
			for _, command := range []string{"check", "setup"} {
				outcome := r.Try(command)
				require.Equal(t, 1, outcome.Status, outcome.Output())
				require.Contains(t, outcome.Output(), c.says)
				require.NotContains(t, outcome.Output(), "hush")
			}
			requireUntouched(t, r)
		})
	}
}

func TestMistakesInTheFileAndTheCommandLine(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	for _, args := range []string{
		"nonsense", "status --nonsense", "lookup orders_by_email", "run --roles capture,nonsense", "teardown",
		"dead-letters", "backfill --table nonsense",
		"verify --shard nonsense", "rebuild nonsense", "wait --timeout soon", "run --listen 0.0.0.0:0",
	} {
		outcome := r.Try(strings.Fields(args)...)
		require.Equal(t, 2, outcome.Status, "%s: %s", args, outcome.Output())
		require.Contains(t, outcome.Stderr, "--help", args)
	}
	for _, args := range []string{"wait", "status", "lookup orders_by_email ann", "backfill", "tail", "verify"} {
		outcome := r.Try(strings.Fields(args)...)
		require.Equal(t, 1, outcome.Status, "%s: %s", args, outcome.Output())
		require.Contains(t, outcome.Output(), "shardstream setup", args)
	}
	require.Contains(t, r.Try("status", "-c", "absent.yaml").Stderr, "shardstream init")

	require.NoError(t, os.WriteFile(r.Dir+"/bad.yaml", []byte("name: shop\nkafka:\n  brockers: [a:1]\n"), 0o600))
	outcome := r.Try("setup", "-c", "bad.yaml")
	require.Equal(t, 1, outcome.Status)
	require.Regexp(t, `bad.yaml:3.*brokers`, outcome.Stderr)
	requireUntouched(t, r)
}

func TestSetupDoesNotQueueTheApplicationBehindALongTransaction(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Servers: rig.Shards(1)})
	s1 := r.Shards["s1"]
	long, err := s1.Pool.Begin(t.Context())
	require.NoError(t, err)
	_, err = long.Exec(t.Context(), `SELECT FROM merchants`)
	require.NoError(t, err)

	setup := r.Spawn("setup")
	rig.Until(t, "setup has made its schema", func() bool {
		return rig.Value[bool](s1, `SELECT to_regnamespace($1) IS NOT NULL`, "shardstream_"+r.Name)
	})
	const rollbacksSQL = `SELECT xact_rollback FROM pg_stat_database WHERE datname = current_database()`
	before := rig.Value[int](s1, rollbacksSQL)
	rig.Until(t, "setup has tried the table three times", func() bool {
		require.False(t, rig.Value[bool](s1,
			`SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'merchants'::regclass AND NOT granted
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`),
			"the application would queue behind that lock")
		return rig.Value[int](s1, rollbacksSQL) >= before+3
	})
	s1.Exec(`SET LOCAL lock_timeout = '5s'; INSERT INTO merchants VALUES (1, 'm', 'm', 'DE')`)
	require.NoError(t, long.Commit(t.Context()))
	require.Zero(t, setup.ExitStatus(), setup.Log())
}
