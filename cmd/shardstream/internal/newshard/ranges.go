package newshard

import (
	"math"
	"slices"
)

const (
	// leastValues is the fewest values that are worth dividing between two shards.
	leastValues = 16
	// maxSafeInteger is the last integer that JavaScript, and so many a reader of JSON, holds exactly.
	maxSafeInteger = 1<<53 - 1
	// headroom is how many times the values used so far must fit under a preferred limit for it to be kept.
	headroom = 16
)

// counter is one shard's copy of a sequence.
type counter struct {
	Start, Step, Min, Max int64
	// At is the value last given out, or the first to come.
	At int64
}

// mirrored counts the other way, over the negated values.
func (c counter) mirrored() counter {
	negate := func(value int64) int64 { return -max(value, -math.MaxInt64) }
	return counter{Start: negate(c.Start), Step: -c.Step, Min: negate(c.Max), Max: negate(c.Min), At: negate(c.At)}
}

// reaches tells whether the counter has given out, or will give out, any value from low to high.
func (c counter) reaches(low, high int64) bool {
	if c.Step < 0 {
		return c.Min <= high && max(c.Start, c.At) >= low
	}
	return c.Max >= low && min(c.Start, c.At) <= high
}

// distance is how far high lies above low, or 0. It can exceed the range of an int64.
func distance(low, high int64) uint64 {
	if high <= low {
		return 0
	}
	return uint64(high) - uint64(low)
}

// chooseRange finds values for a new shard, given the other shards' counters, which count up. It halves the longest
// stretch of unused values that lies ahead of one of them, so n shards each keep about 1/n of the values, or half that.
// The caller must keep the counters that are behind the range from reaching it.
//
// Only values up to limit fit the columns. The range also begins below the first of the preferred limits that leaves
// ample room. It takes nothing from beyond a counter's maximum, since a shard that is gone may have used that.
func chooseRange(counters []counter, limit int64, preferred ...int64) (first, last int64, found bool) {
	var used uint64
	for _, c := range counters {
		used = max(used, distance(c.Start, c.At))
	}
	for _, ceiling := range append(slices.Clone(preferred), limit) {
		donor, end, room := longestStretch(counters, min(ceiling, limit))
		if room == 0 || ceiling < limit && room/headroom < used {
			continue
		}
		// Whole steps keep apart the blocks of a client that takes each value for a block of Step ids.
		if values := room / uint64(donor.Step); values >= leastValues {
			return donor.At + int64((values/2+1)*uint64(donor.Step)), end, true
		}
	}
	return 0, 0, false
}

// longestStretch finds the counter with the most unused values ahead of it up to the ceiling. Its stretch ends at its
// own maximum, or before the start of a counter that is further on.
func longestStretch(counters []counter, ceiling int64) (donor counter, end int64, room uint64) {
	for _, c := range counters {
		free := c.Max
		for _, other := range counters {
			if other.At > c.At {
				free = min(free, max(c.At+1, min(other.Start, other.At))-1)
			}
		}
		if ahead := distance(c.At, min(free, ceiling)); ahead > room {
			donor, end, room = c, free, ahead
		}
	}
	return donor, end, room
}
