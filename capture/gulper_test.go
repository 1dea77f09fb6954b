package capture

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestThePauseSettlesBelowTheTimeInWhichASenderFillsItsQueue(t *testing.T) {
	const queueBytes = 4 << 20
	settled := func(bytesPerMillisecond int) time.Duration {
		pause := nextPause(0, 0)
		for range 10 {
			pause = nextPause(pause, min(queueBytes, bytesPerMillisecond*int(pause.Microseconds())/1000))
		}
		return pause
	}
	require.Equal(t, mostPause, settled(0))
	require.Equal(t, mostPause, settled(50<<10))
	require.Equal(t, 4*time.Millisecond, settled(512<<10))
	require.Equal(t, leastPause, settled(8<<20))
}
