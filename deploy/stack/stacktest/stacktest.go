// Package stacktest gives tests real servers. A server that cannot be started
// fails the test; nothing is skipped.
//
// Postgres, Kafka, Search and ClickHouse, in stacktest.go, return servers that
// all tests of a package share. Under `make test`, all packages share Kafka and
// Search. A test that kills, freezes or reconfigures a server takes its own from
// NewPostgres, NewKafka, NewSearch or NewClickHouse. Proxy injects network faults.
package stacktest

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
)

const sharedPostgresName = "postgres"

var (
	opened    atomic.Pointer[stack.Stack]
	openStack = sync.OnceValues(func() (*stack.Stack, error) {
		s, err := stack.Temporary()
		opened.Store(s)
		return s, err
	})

	// Packages do not share Postgres, since every walsender has to read all of its server's WAL.
	sharedPostgres = shared(func(ctx context.Context, s *stack.Stack) (*stack.Postgres, error) {
		return s.StartPostgres(ctx, sharedPostgresName, stack.PostgresOptions{})
	})
	sharedKafka = sharedByAll("kafka", func(ctx context.Context, s *stack.Stack) (*stack.Kafka, error) {
		return s.StartKafka(ctx, "kafka", stack.KafkaOptions{})
	})
	sharedSearch = sharedByAll("search", func(ctx context.Context, s *stack.Stack) (*stack.Search, error) {
		return s.StartSearch(ctx, "search", stack.SearchOptions{Fast: FullSize()})
	})
	sharedClickHouse = shared(func(ctx context.Context, s *stack.Stack) (*stack.ClickHouse, error) {
		return s.StartClickHouse(ctx, "clickhouse")
	})
)

// Main runs the tests, removes their servers and exits. Call it from TestMain.
func Main(m *testing.M) { os.Exit(Run(m)) }

// Run is Main that returns the exit status, for a TestMain with more to clean up.
func Run(m *testing.M) int {
	status := m.Run()
	if s := opened.Load(); s != nil {
		if err := s.Close(); err != nil {
			fmt.Fprintln(os.Stderr, "remove the test servers:", err)
			return 1
		}
	}
	return status
}

// Postgres returns the shared server. Use Database for a place of your own on it.
func Postgres(t testing.TB) *stack.Postgres { t.Helper(); return sharedPostgres(t) }

// Kafka returns the shared broker. Use Name for topics and groups.
func Kafka(t testing.TB) *stack.Kafka { t.Helper(); return sharedKafka(t) }

// Search returns the shared node. Use Name for indexes.
func Search(t testing.TB) *stack.Search { t.Helper(); return sharedSearch(t) }

// ClickHouse returns the shared server. Use Name for databases.
func ClickHouse(t testing.TB) *stack.ClickHouse { t.Helper(); return sharedClickHouse(t) }

// FullSize tells whether the tests run at the sizes of `make chaos`.
func FullSize() bool { return os.Getenv("SHARDSTREAM_TEST_FULL") != "" }

var (
	names atomic.Int64
	// processTag sets this process's names apart from those of others that use the same server.
	// Its ID would not do, since IDs are reused within one run of the tests.
	processTag = strings.ToLower(rand.Text()[:5])
)

// Name returns prefix with a suffix that no other call returns.
func Name(prefix string) string { return fmt.Sprintf("%s_%d%s", prefix, names.Add(1), processTag) }

// sharedByAll is shared for a server that is costly to start, as a JVM is. It uses the stack that all
// packages inherit from `make test`, if there is one.
func sharedByAll[T any](name string, start func(context.Context, *stack.Stack) (T, error)) func(testing.TB) T {
	return shared(func(ctx context.Context, own *stack.Stack) (server T, err error) {
		s := cmp.Or(stack.Inherited(), own)
		unlock, err := s.Lock(ctx, name)
		if err != nil {
			return server, err
		}
		defer unlock()
		return start(ctx, s)
	})
}

// shared starts a server on first use, under no single test's context.
func shared[T any](start func(context.Context, *stack.Stack) (T, error)) func(testing.TB) T {
	startOnce := sync.OnceValues(func() (server T, err error) {
		s, err := openStack()
		if err != nil {
			return server, err
		}
		return start(context.Background(), s)
	})
	return func(t testing.TB) T {
		t.Helper()
		server, err := startOnce()
		require.NoError(t, err)
		return server
	}
}
