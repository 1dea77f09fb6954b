package gsi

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
	var m merger[page]
	var statements, taken atomic.Int64
	busy := make(chan struct{})
	readPages := func(ctx context.Context, pages []*page) error {
		statements.Add(1)
		taken.Add(int64(len(pages)))
		<-busy
		for _, p := range pages {
			p.next = string(p.key)
		}
		return ctx.Err()
	}
	var all sync.WaitGroup
	for i := range lookups {
		all.Go(func() {
			read, err := m.do(t.Context(), page{key: fmt.Append(nil, i)}, readPages)
			assert.NoError(t, err)
			assert.Equal(t, fmt.Sprint(i), read.next)
		})
	}
	require.Eventually(t, func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		return int(taken.Load())+len(m.queue) == lookups
	}, time.Minute, time.Millisecond)

	gone, giveUp := context.WithCancel(t.Context())
	giveUp()
	_, err := m.do(gone, page{}, readPages)
	require.ErrorIs(t, err, context.Canceled)

	close(busy)
	all.Wait()
	require.LessOrEqual(t, statements.Load(), int64(mergedStatements+2))
}

func TestAPatientRequestOutlastsAStalledStoreAndHoldsUpNoLaterOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m merger[time.Duration]
		take := func(ctx context.Context, stalls []*time.Duration) error { return retry.Sleep(ctx, *stalls[0]) }
		ask := func(timeout, stall time.Duration) error {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			_, err := m.do(ctx, stall, take)
			return err
		}
		var patient errgroup.Group
		for range mergedStatements {
			patient.Go(func() error { return ask(time.Minute, 50*time.Second) })
			synctest.Wait()
		}
		require.NoError(t, ask(DefaultTimeout+time.Second, time.Millisecond))
		require.NoError(t, patient.Wait())
		synctest.Wait()
		require.Zero(t, m.running)
	})
}
