package main

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestFiguresAreMediansAndObservedPercentiles(t *testing.T) {
	odd := summarise([]float64{900, 1, 2})
	require.Equal(t, &figure{Median: 2, Min: 1, Max: 900, Runs: []float64{900, 1, 2}}, odd)
	require.Equal(t, 3.0, summarise([]float64{900, 4, 1, 2}).Median)

	var delays []time.Duration
	for i := 200; i > 0; i-- {
		delays = append(delays, time.Duration(i)*time.Millisecond)
	}
	require.Equal(t, sample{{p99, 198}, {p50, 100}}, delaySample(delays))
	require.Equal(t, 200.0, percentile(delays[:10], 99))
}

func TestContendersTakeTurnsAndTargetsAreJudgedOnAllTheirRuns(t *testing.T) {
	var order string
	scripted := func(name string, rates, peaks []float64) contender {
		return contender{name, func(_ context.Context, round int) (sample, error) {
			order += name
			return sample{{changeRate, rates[round]}, {peakMemory, peaks[round]}}, nil
		}}
	}
	all, err := interleave(t.Context(), 3, []contender{
		scripted("a", []float64{149, 900, 100}, []float64{10, 10, 151}),
		scripted("b", []float64{100, 100, 1}, []float64{40, 40, 40}),
	})
	require.NoError(t, err)
	require.Equal(t, "abbaab", order)

	verdicts := map[string]bool{}
	for _, l := range (outcome{series: all, goals: []goal{
		atLeast(1.5, changeRate, "b"), atLeast(3, changeRate, "absent"), atMost(0.25, peakMemory, "b"),
		neverAbove(150, peakMemory),
	}}).lines() {
		verdicts[l.Target] = *l.Met
	}
	require.Equal(t, map[string]bool{"≥ 1.5×": false, "≤ 0.25×": true, "≤ 150": false}, verdicts)
}

func TestAStallCountsAgainstEveryOperationThatItHeldUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		delays, err := newSchedule(1000, time.Second).run(t.Context(), 1, func(_ context.Context, _, i int) error {
			if i == 100 {
				time.Sleep(400 * time.Millisecond)
			}
			return nil
		})
		require.NoError(t, err)
		require.Equal(t, sample{{p99, 390}, {p50, 0}}, delaySample(delays))
	})
}
