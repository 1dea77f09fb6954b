package pipeline

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/retry"
)

func TestPollGetsTheAnswerOfAServerThatIsAlwaysSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		require.NoError(t, Poll(ctx, Unreported, func(ctx context.Context) error {
			return retry.Sleep(ctx, time.Minute)
		}))
	})
}

func TestPollEndsSoonAfterALongSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		back := time.Now().Add(time.Hour)
		require.NoError(t, Poll(t.Context(), Unreported, func(ctx context.Context) error {
			if time.Now().Before(back) {
				<-ctx.Done()
			}
			return ctx.Err()
		}))
		require.Less(t, time.Since(back), longestCheck+time.Second)
	})
}
