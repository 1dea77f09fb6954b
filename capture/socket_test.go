package capture

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestThePauseConvergesBelowTheTimeInWhichASenderFillsItsQueue(t *testing.T) {
	const queueBytes = 4 << 20
	steady := func(bytesPerMillisecond int) time.Duration {
		pause := nextPause(0, 0)
		for range 10 {
			pause = nextPause(pause, min(queueBytes, bytesPerMillisecond*int(pause.Microseconds())/1000))
		}
		return pause
	}
	require.Equal(t, maxPause, steady(0))
	require.Equal(t, maxPause, steady(50<<10))
	require.Equal(t, 4*time.Millisecond, steady(512<<10))
	require.Equal(t, minPause, steady(8<<20))
}
