//go:build long

package stack_test

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
)

func post(t *testing.T, url, body string) string {
	t.Helper()
	response, err := http.Post(url, "application/json", strings.NewReader(body))
	require.NoError(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Less(t, response.StatusCode, 300, string(answer))
	return string(answer)
}

func TestUpRestartsKilledServersAndDownEndsAll(t *testing.T) {
	checkout := t.TempDir()
	t.Cleanup(func() { require.NoError(t, stack.Down(context.Background(), checkout)) })
	first, err := stack.Up(t.Context(), checkout)
	require.NoError(t, err)
	post(t, first.Search.URL()+"/orders/_doc/1", `{"note": "kept"}`)
	post(t, first.ClickHouse.HTTPURL(), "CREATE DATABASE shop")
	post(t, first.ClickHouse.HTTPURL(),
		"CREATE TABLE shop.orders ENGINE MergeTree ORDER BY note AS SELECT 'kept' AS note")
	writeRecord(t, first.Kafka.Brokers[0])
	postgresPID := first.Postgres.PID()

	require.NoError(t, first.Kafka.Kill())
	require.NoError(t, first.Search.Kill())
	require.NoError(t, first.ClickHouse.Kill())
	second, err := stack.Up(t.Context(), checkout)
	require.NoError(t, err)

	require.Equal(t, postgresPID, second.Postgres.PID())
	require.Contains(t, post(t, second.Search.URL()+"/orders/_mget", `{"ids": ["1"]}`), "kept")
	require.Equal(t, "kept\n", post(t, second.ClickHouse.HTTPURL(), "SELECT note FROM shop.orders"))
	requireRecord(t, second.Kafka.Brokers[0])
	env, err := os.ReadFile(filepath.Join(checkout, stack.EnvFile))
	require.NoError(t, err)
	require.Equal(t, first.Env(), strings.Fields(string(env)))

	require.NoError(t, second.ClickHouse.Stop(t.Context()))
	require.NoError(t, second.ClickHouse.Start(t.Context()))
	pids := []int{postgresPID, second.Kafka.Brokers[0].PID(), second.Search.PID(), second.ClickHouse.PID()}
	require.NoError(t, stack.Down(t.Context(), checkout))
	for _, pid := range pids {
		require.NotZero(t, pid)
		require.False(t, stack.ProcessExists(pid))
	}
	require.NoFileExists(t, filepath.Join(checkout, stack.EnvFile))
}
