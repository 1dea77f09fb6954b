//go:build long

package commands_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/shop"
)

func TestVerifyRaisesNoFalseAlarmUnderLiveWrites(t *testing.T) {
	t.Parallel()
	r := allTargets(t)
	s := r.FillShop(4, 200)
	r.Up()
	// So few rows take so many writes that many change and change back within one recheck.
	stop := r.Write(s, &shop.Load{Clients: 2, PerSecond: 300, Orders: 60})
	for range 2 {
		_, found := verify(t, r, 0)
		require.Empty(t, found)
	}
	stop()
}
