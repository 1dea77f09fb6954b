package audit

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/verify/compare"
)

func differing(count int) (differences []*compare.Difference) {
	for id := range count {
		differences = append(differences, &compare.Difference{Kind: compare.Missing, Identity: fmt.Sprint("1:", id)})
	}
	return differences
}

// partWay is a pass that has read some rows, which are a fraction of all.
func partWay(rows int64, fraction float64) *pass {
	return &pass{
		tally:  tally{Rows: rows},
		Cursor: compare.Cursor{Shards: map[string]compare.ShardCursor{"s1": {Fraction: fraction}}},
	}
}

func ended(rows int64) *pass {
	return &pass{tally: tally{Rows: rows}, Cursor: compare.Cursor{Paging: true, Done: true}}
}

func TestDifferencesAreTooManyOnlyIfOverOnePercentAndOverAHundred(t *testing.T) {
	for name, c := range map[string]struct {
		pass              *pass
		differing, mended int
	}{
		"all of a hundred":                      {ended(100), 100, 100},
		"one more":                              {ended(101), 101, 0},
		"one percent":                           {ended(20_000), 200, 200},
		"just over":                             {ended(20_000), 201, 0},
		"a block at the start of a large table": {partWay(1000, 0.001), 1000, 1000},
		"the same block in a table of ten slices": {partWay(1000, 0.1), 1000, 0},
	} {
		mendable, fresh := c.pass.admit(tally{}, differing(c.differing), nil)
		require.Len(t, mendable, c.mended, name)
		require.Equal(t, c.mended, fresh, name)
		require.Equal(t, c.mended == 0, c.pass.problem(tally{}, &Report{}) != "", name)
	}
}

func TestPassAfterPassDoesNotMendTooManyAHundredAtATime(t *testing.T) {
	last, next := tally{Rows: 1000, Differing: 900}, partWay(50, 0.05)
	mendable, _ := next.admit(last, differing(50), nil)
	require.Empty(t, mendable)
	require.Empty(t, next.Repaired, "a row that was held back must not count as wrong again")
}

func TestARowIsMendedAgainOnlyAfterAPassHasFoundItRight(t *testing.T) {
	var last tally
	for i, c := range []struct{ differing, mended, again int }{{1, 1, 0}, {1, 0, 1}, {1, 0, 1}, {0, 0, 0}, {1, 1, 0}} {
		p := ended(10)
		mendable, _ := p.admit(last, differing(c.differing), nil)
		// The second walk meets the same row, as it does an entry under a wrong key.
		repeated, fresh := p.admit(last, differing(c.differing), nil)
		require.Equal(t, []int{c.mended, c.mended, 0, c.again, c.differing},
			[]int{len(mendable), len(repeated), fresh, int(p.Again), int(p.Differing)}, "pass %d", i)
		last = p.tally
	}
}
