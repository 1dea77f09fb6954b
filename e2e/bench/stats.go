package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"
)

// figure is one quantity over several runs.
type figure struct {
	Median float64   `json:"median"`
	Min    float64   `json:"min"`
	Max    float64   `json:"max"`
	Runs   []float64 `json:"runs"`
}

func summarise(runs []float64) *figure {
	if len(runs) == 0 {
		return nil
	}
	sorted, n := slices.Sorted(slices.Values(runs)), len(runs)
	return &figure{Median: (sorted[(n-1)/2] + sorted[n/2]) / 2, Min: sorted[0], Max: sorted[n-1], Runs: runs}
}

// percentile is by nearest rank, in milliseconds, so it is always a delay that was observed.
func percentile(delays []time.Duration, percent float64) float64 {
	sorted := slices.Sorted(slices.Values(delays))
	rank := int(math.Ceil(percent * float64(len(sorted)) / 100))
	return milliseconds(sorted[max(rank, 1)-1])
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// reading is one quantity of one run. The metric's name carries its unit.
type reading struct {
	metric string
	value  float64
}

type sample []reading

func (s sample) value(metric string) float64 {
	return s[slices.IndexFunc(s, func(r reading) bool { return r.metric == metric })].value
}

// contender is one way of doing a row's work. Its run fails unless all the work was done.
type contender struct {
	name string
	run  func(ctx context.Context, round int) (sample, error)
}

// series is all the runs of one contender.
type series struct {
	name    string
	samples []sample
}

// figure is nil if the contender does not report the metric.
func (s series) figure(metric string) *figure {
	var runs []float64
	for _, r := range slices.Concat(s.samples...) {
		if r.metric == metric {
			runs = append(runs, r.value)
		}
	}
	return summarise(runs)
}

// interleave gives each contender one run a round. The order rotates, so that changes in load favour none.
func interleave(ctx context.Context, rounds int, contenders []contender) ([]series, error) {
	all := make([]series, len(contenders))
	for round := range rounds {
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			measured, err := contenders[i].run(ctx, round)
			if err != nil {
				return nil, fmt.Errorf("%s, run %d: %w", contenders[i].name, round+1, err)
			}
			all[i] = series{contenders[i].name, append(all[i].samples, measured)}
		}
	}
	return all, nil
}
