package advise

import (
	"cmp"
	"slices"
)

// The measures of a load.
const (
	size = iota
	writes
)

const (
	// drained is the fullness at which a shard gives nothing more away.
	drained   = 1.02
	maxRounds = 20
)

// load is bytes, and a count of writes.
type load [2]float64

func (l load) plus(other load) load { return load{l[size] + other[size], l[writes] + other[writes]} }

func (l load) minus(other load) load { return load{l[size] - other[size], l[writes] - other[writes]} }

// piece is what moves as a whole: a tenant, a remainder of a modulo, or a span of ranges.
type piece struct {
	name string
	load load
	// from is where it is now, and to where the advice puts it.
	from, to string
	// fixed is set if it counts towards its shard, but must not move.
	fixed bool
}

// scale compares loads within one group of shards.
type scale struct {
	shards []string
	// mean is a shard's, and 0 for a measure that does not count.
	mean load
}

// shares gives each measure as a multiple of the mean.
func (s scale) shares(l load) (shares load) {
	for measure, mean := range s.mean {
		if mean > 0 {
			shares[measure] = l[measure] / mean
		}
	}
	return shares
}

// fullness is the larger of the shares.
func (s scale) fullness(l load) float64 {
	shares := s.shares(l)
	return max(shares[size], shares[writes])
}

// weight is the sum of the shares. Unlike fullness, it adds up over pieces.
func (s scale) weight(l load) float64 {
	shares := s.shares(l)
	return shares[size] + shares[writes]
}

func (s scale) compare(a, b piece) int { return cmp.Compare(s.fullness(a.load), s.fullness(b.load)) }

func (s scale) overlap(a, b load) float64 {
	a, b = s.shares(a), s.shares(b)
	return a[size]*b[size] + a[writes]*b[writes]
}

// totals sums the pieces by the shard that they would be on.
func totals(pieces []piece) map[string]load {
	byShard := map[string]load{}
	for _, p := range pieces {
		byShard[p.to] = byShard[p.to].plus(p.load)
	}
	return byShard
}

// imbalance gives the fullest shard's share in each measure. It is at least 1.
func (s scale) imbalance(pieces []piece) load {
	worst := load{1, 1}
	for _, total := range totals(pieces) {
		shares := s.shares(total)
		worst = load{max(worst[size], shares[size]), max(worst[writes], shares[writes])}
	}
	return worst
}

// spread takes up to limit pieces from the full shards to others, the largest first, so that few have to move.
// It reorders the pieces.
//
// Each step lowers the sum of the squares of the shards' shares, and makes no shard fuller than the fullest was at the
// start. The first round skips a step that would mostly swap the two shards' roles, since smaller pieces may close the
// gap for less. Later rounds even out one measure where steps for the other have upset it.
func (s scale) spread(pieces []piece, limit int) {
	slices.SortFunc(pieces, func(a, b piece) int { return cmp.Or(s.compare(b, a), cmp.Compare(a.name, b.name)) })
	run := spreading{scale: s, loads: totals(pieces), ceiling: worst(s.imbalance(pieces)), room: limit}
	run.round(pieces, 4.0/3)
	for range maxRounds {
		if !run.round(pieces, 1.05) {
			break
		}
	}
}

// spreading is the state of one spread.
type spreading struct {
	scale
	loads   map[string]load
	ceiling float64
	// room is how many more pieces may leave the shard that they are on now.
	room int
}

// round offers each piece one step, to a shard that is emptier than its own by leastGap times the piece.
func (s *spreading) round(pieces []piece, leastGap float64) (stepped bool) {
	hasLarger := map[string]bool{}
	for i := range pieces {
		p := &pieces[i]
		// A piece above the mean fills any shard. It is cheaper to take the others away from it.
		staysAlone := s.fullness(p.load) > 1 && !hasLarger[p.to]
		hasLarger[p.to] = true
		if p.fixed || staysAlone || s.fullness(s.loads[p.to]) <= drained || s.room == 0 && p.to == p.from {
			continue
		}
		to := s.destination(p, leastGap)
		if to == "" {
			continue
		}
		if p.to == p.from {
			s.room--
		}
		s.loads[p.to], s.loads[to] = s.loads[p.to].minus(p.load), s.loads[to].plus(p.load)
		p.to, stepped = to, true
	}
	return stepped
}

// destination finds the shard that the piece fits best, or "" if it should stay.
func (s *spreading) destination(p *piece, leastGap float64) (best string) {
	widest, own := leastGap*s.overlap(p.load, p.load), s.loads[p.to]
	for _, shard := range s.shards {
		gap := s.overlap(p.load, own.minus(s.loads[shard]))
		if gap > widest && s.fullness(s.loads[shard].plus(p.load)) < s.ceiling {
			best, widest = shard, gap
		}
	}
	return best
}
