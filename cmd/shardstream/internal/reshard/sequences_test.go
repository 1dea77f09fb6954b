package reshard

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASequencePassesTheSourcesValuesAndKeepsItsOwnPattern(t *testing.T) {
	from := func(start, step int64) sequence {
		return sequence{Start: start, Step: step, Min: math.MinInt64, Max: math.MaxInt64}
	}
	for name, c := range map[string]struct {
		source, destination sequence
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
		skipped := max(0, sequencePair{c.source, c.destination}.steps(c.reached, c.goal))
		require.Equal(t, c.next, c.reached+(skipped+1)*c.destination.Step, name)
	}
}

func TestSequencesAreDisjointIfTheyTakeTurnsOrHaveRangesOfTheirOwn(t *testing.T) {
	at := func(start, step, at int64) sequence {
		return sequence{Start: start, Step: step, At: at, Min: math.MinInt64, Max: math.MaxInt64}
	}
	for name, c := range map[string]struct {
		a, b     sequence
		disjoint bool
	}{
		"alike":                     {at(1, 1, 5), at(1, 1, 90), false},
		"taking turns":              {at(1, 2, 5), at(1, 2, 90), true},
		"taking the same turn":      {at(1, 2, 5), at(2, 2, 91), false},
		"in steps that meet":        {at(1, 2, 5), at(1, 3, 90), false},
		"in ranges":                 {at(1, 1, 5), at(1e12, 1, 1e12), true},
		"in ranges, counting down":  {at(-1, -1, -5), at(-1e12, -1, -1e12), true},
		"about to leave its range":  {at(1, 1, 5), at(100, 1, 100), false},
		"kept in its range":         {sequence{Start: 1, Step: 1, At: 5, Min: 1, Max: 99}, at(100, 1, 100), true},
		"ahead from the same start": {at(1, 1, 5), at(1, 1, 1e12), false},
	} {
		require.Equal(t, c.disjoint, sequencePair{c.a, c.b}.disjoint(), name)
		require.Equal(t, c.disjoint, sequencePair{c.b, c.a}.disjoint(), name)
	}
}
