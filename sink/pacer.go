package sink

import "time"

// routineDelay lets the heartbeats of many idle shards share one checkpoint write.
const routineDelay = 250 * time.Millisecond

// pacer says when a target that is idle gets the batch being built.
type pacer struct {
	Pace
	// behind is set while Kafka is known to have more.
	behind bool
	// lastPartial is when the last batch was sealed that had work and was not full.
	lastSealed, lastPartial time.Time
}

func (p *pacer) full(b *builder) bool { return b.size >= max(p.MaxBytes, 1) }

func (p *pacer) wait(b *builder) time.Duration {
	switch {
	case p.full(b):
		return 0
	case !b.urgent:
		return max(time.Until(p.lastSealed.Add(p.Interval)), time.Until(b.since.Add(routineDelay)))
	case len(b.order) == 0:
		return time.Until(p.lastSealed.Add(p.Interval))
	case p.behind:
		// The interval is saved for the backlog's last batch.
		return time.Until(b.since.Add(p.Interval))
	}
	return time.Until(p.lastPartial.Add(p.Interval))
}

func (p *pacer) sealing(b *builder) {
	if p.lastSealed = time.Now(); len(b.order) > 0 && !p.full(b) {
		p.lastPartial = p.lastSealed
	}
}
