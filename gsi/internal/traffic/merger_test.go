package traffic

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/retry"
)

func TestLookupsThatQueueShareAStatementAndKeepTheirOwnAnswers(t *testing.T) {
	const lookups = 40
	type page struct{ key, answer string }
	var m Merger[page]
	var statements, taken atomic.Int64
	busy := make(chan struct{})
	m.Serve = func(ctx context.Context, pages []*page) error {
		statements.Add(1)
		taken.Add(int64(len(pages)))
		<-busy
		for _, p := range pages {
			p.answer = p.key
		}
		return ctx.Err()
	}
	var all sync.WaitGroup
	for i := range lookups {
		all.Go(func() {
			read, err := m.Do(t.Context(), page{key: fmt.Sprint(i)})
			assert.NoError(t, err)
			assert.Equal(t, fmt.Sprint(i), read.answer)
		})
	}
	require.Eventually(t, func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		return int(taken.Load())+len(m.queue) == lookups
	}, time.Minute, time.Millisecond)

	gone, giveUp := context.WithCancel(t.Context())
	giveUp()
	_, err := m.Do(gone, page{})
	require.ErrorIs(t, err, context.Canceled)

	close(busy)
	all.Wait()
	require.LessOrEqual(t, statements.Load(), int64(maxWorkers+2))
}

func TestARequestWithALongTimeoutOutlastsAStalledStoreAndHoldsUpNoLaterOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Merger[time.Duration]
		m.Serve = func(ctx context.Context, stalls []*time.Duration) error { return retry.Sleep(ctx, *stalls[0]) }
		ask := func(timeout, stall time.Duration) error {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			_, err := m.Do(ctx, stall)
			return err
		}
		var slow errgroup.Group
		for range maxWorkers {
			slow.Go(func() error { return ask(time.Minute, 50*time.Second) })
			synctest.Wait()
		}
		require.NoError(t, ask(DefaultTimeout+time.Second, time.Millisecond))
		require.NoError(t, slow.Wait())
		synctest.Wait()
		require.Zero(t, m.workers)
	})
}
