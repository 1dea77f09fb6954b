package api

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASharedDeadlineIsNeverLateNorMuchEarlyWhateverOtherRequestsDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d deadlines
		var requests sync.WaitGroup
		random := rand.New(rand.NewPCG(1, 1))
		for range 2000 {
			time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
			timeout := []time.Duration{
				time.Millisecond, 4990 * time.Millisecond, 5 * time.Second, time.Minute,
			}[random.IntN(4)]
			started := time.Now()
			ctx, done := d.within(timeout)
			if random.IntN(2) == 0 {
				done()
				continue
			}
			requests.Go(func() {
				<-ctx.Done()
				assert.ErrorIs(t, ctx.Err(), context.DeadlineExceeded)
				assert.WithinRange(t, time.Now(), started.Add(timeout-timeout/earliestShare), started.Add(timeout))
			})
		}
		requests.Wait()
	})
}

func TestRequestsWithOneTimeoutMakeNoContextEach(t *testing.T) {
	var d deadlines
	require.Zero(t, testing.AllocsPerRun(1000, func() {
		_, done := d.within(time.Minute)
		done()
	}))
}
