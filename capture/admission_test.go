package capture

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSessionsStartAFewAtATimeAndASlowOneHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		admission, started := NewAdmission(), time.Now()
		enter := func() func() {
			leave, err := admission.enter(t.Context())
			require.NoError(t, err)
			return leave
		}
		enter()()
		for range maxStarting {
			enter()
		}
		require.Zero(t, time.Since(started))
		enter()
		require.Equal(t, startingLimit, time.Since(started))
	})
}
