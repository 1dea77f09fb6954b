package checkpoint

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/schema"
)

func exampleState() *State {
	s := New(7)
	s.Last, s.Rewind, s.Partitions, s.Views = 9, 2, 4, []string{"by_email/1/a", "odd,\n\"base\":name/1/b"}
	s.Sources["s1"] = &Source{
		Highest: schema.Position{Era: 2, Commit: 5}, Through: 1 << 63, Beat: 3, Time: time.Unix(1e9, 12345).UTC(),
	}
	s.Sources["s2"] = &Source{}
	s.Sources["s2"].Pause("by_email/1/a", "two\nlines")
	return s
}

func TestAHeartbeatLeavesTheBaseAloneAndThePartsGiveTheStateBack(t *testing.T) {
	s := exampleState()
	before := s.Parts()
	s.Next, s.Last = 8, 11
	s.Sources["s2"].Through, s.Sources["s2"].Beat, s.Sources["s2"].Time = 6, 1, time.Unix(2e9, 0).UTC()
	after := s.Parts()
	require.Equal(t, before.Base, after.Base)

	cut, ok := Cut(after.Join())
	require.True(t, ok)
	require.Equal(t, after, cut)
	parsed, err := Parse(after.Join())
	require.NoError(t, err)
	require.Equal(t, s, parsed)
	_, ok = Cut(s.JSON())
	require.False(t, ok)

	after.Progress = New(0).Parts().Progress
	_, err = Parse(after.Join())
	require.ErrorIs(t, err, errPartsDiffer)
}

func FuzzCutAndParse(f *testing.F) {
	f.Add(exampleState().JSON())
	f.Add(exampleState().Parts().Join())
	f.Add([]byte(`{"format":2,"base":{"format":1,"sources":{"s1":null}},"progress":{"s1":{}}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if parts, ok := Cut(data); ok {
			require.Equal(t, data, parts.Join())
		}
		if state, err := Parse(data); err == nil {
			require.Equal(t, format, state.Format)
		}
	})
}
