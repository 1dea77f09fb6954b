package status

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTrafficCoversTheFullSecondsOfTheWindow(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 5e8) }
	counts := newWriteCounter(at(0))
	counts.add(at(0), "s1", []byte("in a second that was counted in part"))
	require.Nil(t, counts.traffic(at(1)))

	for range 6 {
		counts.add(at(1), "s1", []byte("a"))
	}
	counts.add(at(2), "s2", []byte("b"))
	counts.add(at(2), "s2", nil)
	counts.add(at(3), "s2", []byte("in the second that is running"))
	require.Equal(t, &Traffic{
		Seconds: 2, Rate: Rate{4, 1},
		Shards:  map[string]Rate{"s1": {3, 0.75}, "s2": {1, 0.25}},
		HotKeys: []HotKey{{"a", "s1", Rate{3, 0.75}}, {"b", "s2", Rate{0.5, 0.125}}},
	}, counts.traffic(at(3)))
	require.Empty(t, counts.traffic(at(4+trafficWindow)).HotKeys)
}

func TestAHotKeyIsFoundAmongManyInBoundedMemory(t *testing.T) {
	counts, hot := newWriteCounter(time.Unix(0, 0)), strings.Repeat("k", 1000)
	for second := range int64(20) {
		for i := range 5000 {
			// The hot key first comes when the summary is already full.
			counts.add(time.Unix(second, 0), "s1", []byte(strconv.Itoa(i)))
			if i >= 4000 && i%10 == 0 {
				counts.add(time.Unix(second, 0), "s1", []byte(hot))
			}
		}
		require.LessOrEqual(t, len(counts.seconds), trafficWindow+1)
		require.LessOrEqual(t, len(counts.seconds[second].keys), keysCounted)
	}
	keys := counts.traffic(time.Unix(20, 0)).HotKeys
	require.Len(t, keys, hotKeysShown)
	require.Equal(t, hot[:keyBytes], keys[0].Key)
	require.InDelta(t, 100.0/5100, keys[0].Share, 0.001)
}
