package client_test

import (
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/gsi/client"
)

func TestIDsNeverRepeatWhenAWorkerIsSharedOrTheClockGoesBack(t *testing.T) {
	db := stacktest.Database(t, stacktest.Postgres(t))
	// The database's clock is the only one that ids read. This one can be set.
	pool, err := pgxpool.New(t.Context(), db.URL+"&search_path=public,pg_catalog")
	require.NoError(t, err)
	defer pool.Close()
	exec := func(sql string, args ...any) {
		_, err := pool.Exec(t.Context(), sql, args...)
		require.NoError(t, err)
	}
	exec(client.IDsSchema + `; CREATE TABLE wall AS SELECT timestamptz '2030-01-01Z' AS at;
		CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz LANGUAGE sql AS 'SELECT at FROM wall'`)
	const worker, each = 1023, 10_000
	var all []int64
	threeProcesses := func() {
		made := make([][]int64, 3)
		var g errgroup.Group
		for i := range made {
			ids, err := client.NewIDs(pool, worker)
			require.NoError(t, err)
			g.Go(func() error {
				for range each {
					id, err := ids.Next(t.Context())
					if err != nil {
						return err
					}
					made[i] = append(made[i], id)
				}
				return nil
			})
		}
		require.NoError(t, g.Wait())
		for _, ids := range made {
			require.True(t, slices.IsSorted(ids))
			all = append(all, ids...)
		}
	}
	threeProcesses()
	exec(`UPDATE wall SET at = at - interval '1 hour'`)
	threeProcesses()
	exec(`UPDATE wall SET at = at + interval '1 hour'`)
	threeProcesses()

	slices.Sort(all)
	require.Equal(t, 9*each, len(slices.Compact(all)))
	millis := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).Sub(time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)).
		Milliseconds()
	require.Equal(t, millis<<22|worker<<12, all[0])
	require.False(t, slices.ContainsFunc(all, func(id int64) bool { return id>>12&1023 != worker }))

	_, err = client.NewIDs(pool, 1024)
	require.ErrorContains(t, err, "0 to 1023")
	exec(`UPDATE wall SET at = '2100-01-01Z'`)
	late, err := client.NewIDs(pool, 0)
	require.NoError(t, err)
	_, err = late.Next(t.Context())
	require.ErrorContains(t, err, "41 bits")
}
