package stack

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

func TestUnfinishedInstallIsRedoneOnceFromNothing(t *testing.T) {
	t.Setenv("SHARDSTREAM_CACHE", t.TempDir())
	dir, err := cacheFolder("servers", "thing")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "half"), nil, 0o644))
	_, err = install(t.Context(), "thing", func(_ context.Context, in installation) error {
		return errors.Join(os.MkdirAll(filepath.Join(in.dir, "half"), 0o755), errors.New("cut short"))
	})
	require.ErrorContains(t, err, "cut short")

	var fills atomic.Int32
	var group errgroup.Group
	for range 4 {
		group.Go(func() error {
			_, err := install(t.Context(), "thing", func(ctx context.Context, in installation) error {
				fills.Add(1)
				return in.run(ctx, "mkdir", in.dir) // fails if anything was left
			})
			return err
		})
	}
	require.NoError(t, group.Wait())
	require.EqualValues(t, 1, fills.Load())
}

func TestMissingInstallerIsNamed(t *testing.T) {
	t.Setenv("SHARDSTREAM_CACHE", t.TempDir())
	t.Setenv("SHARDSTREAM_KAFKA", "real")
	t.Setenv("PATH", t.TempDir())
	s := &Stack{dir: t.TempDir()}

	_, err := s.StartPostgres(t.Context(), "postgres", PostgresOptions{})
	require.ErrorContains(t, err, "install micromamba")
	_, err = s.StartKafka(t.Context(), "kafka", KafkaOptions{})
	require.ErrorContains(t, err, "install Java 17")
	_, err = s.StartClickHouse(t.Context(), "clickhouse")
	require.ErrorContains(t, err, "install npm")
}
