package reshard

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASequencePassesTheGiversValuesAndKeepsItsOwnPattern(t *testing.T) {
	from := func(start, step int64) sequence {
		return sequence{Start: start, Step: step, Min: math.MinInt64, Max: math.MaxInt64}
	}
	for name, c := range map[string]struct {
		giver, taker        sequence
		reached, goal, next int64
	}{
		"behind":               {from(1, 1), from(1, 1), 5, 90, 91},
		"ahead":                {from(1, 1), from(1, 1), 90, 5, 91},
		"taking turns":         {from(2, 2), from(1, 2), 1, 90, 91},
		"counting down":        {from(-1, -1), from(-1, -1), -5, -90, -91},
		"in a range below":     {from(1e12, 1), from(1, 1), 5, 1e12 + 90, 6},
		"in a range above":     {from(1, 1), from(1e12, 1), 1e12, 90, 1e12 + 1},
		"with a lower ceiling": {from(1, 1), sequence{Start: 1, Step: 1, Min: 1, Max: 50}, 5, 90, 6},
	} {
		skipped := max(0, sequencePair{c.giver, c.taker}.steps(c.reached, c.goal))
		require.Equal(t, c.next, c.reached+(skipped+1)*c.taker.Step, name)
	}
}
