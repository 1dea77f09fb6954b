package stacktest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
)

// NewPostgres starts a server that is removed when the test ends.
func NewPostgres(t testing.TB, options stack.PostgresOptions) *stack.Postgres {
	t.Helper()
	postgres, err := testStack(t).StartPostgres(t.Context(), Name("postgres"), options)
	require.NoError(t, err)
	removeAfter(t, postgres.Server)
	return postgres
}

// NewStandby starts a streaming standby that is removed when the test ends.
func NewStandby(t testing.TB, primary *stack.Postgres, options stack.StandbyOptions) *stack.Postgres {
	t.Helper()
	standby, err := primary.StartStandby(t.Context(), Name("standby"), options)
	require.NoError(t, err)
	removeAfter(t, standby.Server)
	return standby
}

// NewKafka starts a cluster that is removed when the test ends.
func NewKafka(t testing.TB, options stack.KafkaOptions) *stack.Kafka {
	t.Helper()
	kafka, err := testStack(t).StartKafka(t.Context(), Name("kafka"), options)
	require.NoError(t, err)
	for _, broker := range kafka.Brokers {
		removeAfter(t, broker)
	}
	return kafka
}

// NewSearch starts a node that is removed when the test ends.
func NewSearch(t testing.TB) *stack.Search {
	t.Helper()
	search, err := testStack(t).StartSearch(t.Context(), Name("search"), stack.SearchOptions{Fast: FullSize()})
	require.NoError(t, err)
	removeAfter(t, search.Server)
	return search
}

// NewClickHouse starts a server that is removed when the test ends.
func NewClickHouse(t testing.TB) *stack.ClickHouse {
	t.Helper()
	clickHouse, err := testStack(t).StartClickHouse(t.Context(), Name("clickhouse"))
	require.NoError(t, err)
	removeAfter(t, clickHouse.Server)
	return clickHouse
}

// NewPrometheus starts a server that is removed when the test ends.
func NewPrometheus(t testing.TB, settings string) *stack.Server {
	t.Helper()
	prometheus, err := testStack(t).StartPrometheus(t.Context(), Name("prometheus"), settings)
	require.NoError(t, err)
	removeAfter(t, prometheus)
	return prometheus
}

func testStack(t testing.TB) *stack.Stack {
	t.Helper()
	s, err := openStack()
	require.NoError(t, err)
	return s
}

func removeAfter(t testing.TB, server *stack.Server) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the log of %s ends with:\n%s", server.Name(), server.LogTail())
		}
		assert.NoError(t, server.Remove())
	})
}
