package main

import "fmt"

// goal bounds our figure or, if it names a peer, the ratio of our median to the peer's.
type goal struct {
	metric, peer string
	bound        float64
	atMost       bool
	// everyRun judges our highest run, and not the median.
	everyRun bool
}

func atLeast(bound float64, metric, peer string) goal {
	return goal{metric: metric, peer: peer, bound: bound}
}

func atMost(bound float64, metric, peer string) goal {
	return goal{metric: metric, peer: peer, bound: bound, atMost: true}
}

func neverAbove(bound float64, metric string) goal {
	return goal{metric: metric, bound: bound, atMost: true, everyRun: true}
}

// outcome is what a row measured. The first series is ours.
type outcome struct {
	size   string
	series []series
	goals  []goal
}

// line is one line of the table.
type line struct {
	Metric string  `json:"metric"`
	Ours   *figure `json:"ours"`
	Peer   string  `json:"peer,omitempty"`
	Theirs *figure `json:"theirs,omitempty"`
	Ratio  float64 `json:"ratio,omitempty"`
	Target string  `json:"target,omitempty"`
	Bound  float64 `json:"bound,omitempty"`
	Met    *bool   `json:"met,omitempty"`
}

// lines sets each of our metrics beside each peer that has it. A goal whose peer did not run gets no verdict.
func (o outcome) lines() []line {
	var lines []line
	for _, r := range o.series[0].samples[0] {
		alone, before := line{Metric: r.metric, Ours: o.series[0].figure(r.metric)}, len(lines)
		for _, peer := range o.series[1:] {
			l := alone
			l.Peer, l.Theirs = peer.name, peer.figure(r.metric)
			if l.Theirs == nil {
				continue
			}
			if l.Theirs.Median > 0 {
				l.Ratio = l.Ours.Median / l.Theirs.Median
				l = o.judge(l)
			}
			lines = append(lines, l)
		}
		alone = o.judge(alone)
		if alone.Met != nil || len(lines) == before {
			lines = append(lines, alone)
		}
	}
	return lines
}

func (o outcome) judge(l line) line {
	for _, g := range o.goals {
		if g.metric != l.Metric || g.peer != l.Peer {
			continue
		}
		value, suffix := l.Ours.Median, ""
		switch {
		case g.peer != "":
			value, suffix = l.Ratio, "×"
		case g.everyRun:
			value = l.Ours.Max
		}
		sign, met := "≥", value >= g.bound
		if g.atMost {
			sign, met = "≤", value <= g.bound
		}
		l.Target, l.Bound, l.Met = fmt.Sprintf("%s %g%s", sign, g.bound, suffix), g.bound, &met
	}
	return l
}
