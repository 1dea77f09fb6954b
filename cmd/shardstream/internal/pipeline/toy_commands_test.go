package pipeline_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/daemon"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/ops"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/setup"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/status"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/verify"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/config"
)

func TestMain(m *testing.M) {
	pipeline.Register(toyKind)
	stacktest.Main(m)
}

func TestALineInTheRegistryGivesATargetEveryCommand(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	defer cancel()
	shard, store := stacktest.Database(t, stacktest.Postgres(t)), stacktest.Database(t, stacktest.Postgres(t))
	write := func(sql string) {
		_, err := stacktest.Connect(t, shard.URL).Exec(ctx, sql)
		require.NoError(t, err)
	}
	write(`CREATE TABLE notes (tenant int, id int, body text, PRIMARY KEY (tenant, id));
		INSERT INTO notes VALUES (1, 1, 'old'), (1, 2, 'gone')`)
	file := filepath.Join(t.TempDir(), "shardstream.yaml")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, `
name: %s
kafka: {brokers: [%q], partitions: 2}
shards: {s1: {url: %q}}
tables: {notes: {shard_key: tenant}}
gsi: {stores: {g1: {url: %q}}, indexes: {by_body: {table: notes, columns: [body]}}}
`, stacktest.Name("toy"), stacktest.Kafka(t).Addrs()[0], shard.URL, store.URL), 0o600))
	load := func() (*config.Config, error) { return config.Load(file) }
	cfg, err := load()
	require.NoError(t, err)
	p, err := pipeline.Open(cfg, zerolog.Nop())
	require.NoError(t, err)
	defer p.Close()
	target, silent := p.TargetsNamed("toy")[0].(*toy), func(string, float64) {}
	require.NoError(t, setup.NewPlan(ctx, p).Apply(ctx, silent))

	running, stop := context.WithCancel(ctx)
	defer stop()
	stopped := make(chan error, 1)
	go func() {
		stopped <- (&daemon.Process{Load: load, Roles: []string{"capture", "gsi", "toy"}}).Run(running)
	}()
	write(`UPDATE notes SET body = 'new' WHERE id = 1; DELETE FROM notes WHERE id = 2`)
	requireGeneration := func(generation int) {
		t.Helper()
		require.NoError(t, p.Wait(ctx, nil, silent))
		views, _ := target.Views(ctx)
		require.Len(t, views, 1)
		require.Equal(t, generation, views[0].Generation)
		require.Len(t, target.read(views[0]), 1)
		require.JSONEq(t, `{"tenant": 1, "id": 1, "body": "new"}`, target.read(views[0])["1:1"].json)
	}
	requireGeneration(1)
	require.Equal(t, "toy", status.Read(ctx, p).Targets[1].Name)

	target.mu.Lock()
	for _, documents := range target.documents {
		clear(documents)
	}
	target.mu.Unlock()
	verdict, err := verify.Run(ctx, p, verify.Request{}, silent)
	require.NoError(t, err)
	require.Len(t, verdict.Differences, 1)
	require.Equal(t, "toy", verdict.Differences[0].Target)

	require.NoError(t, ops.Rebuild(ctx, p, "toy", nil, silent))
	requireGeneration(2)

	stop()
	require.NoError(t, <-stopped)
	notes, err := setup.Teardown(ctx, p, setup.TeardownOptions{Targets: true})
	require.NoError(t, err)
	require.Empty(t, notes)
	require.False(t, target.prepared)
}
