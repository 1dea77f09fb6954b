package sink

import "time"

// routineDelay lets the heartbeats of many idle shards share one checkpoint write.
const routineDelay = 250 * time.Millisecond

// pacer decides when an idle target gets the batch that is being built.
type pacer struct {
	Pace
	// behind is set while Kafka is known to have more.
	behind bool
	// lastPartial is when the last batch was sealed that had work and was not full.
	lastSealed, lastPartial time.Time
}

func (p *pacer) full(b *builder) bool { return b.size >= max(p.MaxBytes, 1) }

// wait is how much longer the batch should grow.
func (p *pacer) wait(b *builder) time.Duration {
	switch {
	case p.full(b):
		return 0
	case !b.urgent:
		return max(time.Until(p.lastSealed.Add(p.Interval)), time.Until(b.since.Add(routineDelay)))
	case len(b.Work) == 0:
		return time.Until(p.lastSealed.Add(p.Interval))
	case p.behind:
		// Let it fill up. Sent now, it would make the backlog's last batch wait out the interval.
		return time.Until(b.since.Add(p.Interval))
	}
	return time.Until(p.lastPartial.Add(p.Interval))
}

// sealing notes that the batch is about to be sealed.
func (p *pacer) sealing(b *builder) {
	p.lastSealed = time.Now()
	if len(b.Work) > 0 && !p.full(b) {
		p.lastPartial = p.lastSealed
	}
}
