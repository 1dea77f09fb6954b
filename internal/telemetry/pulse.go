package telemetry

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

var pulses sync.Map // *Pulse → struct{}

// Pulse is a watchdog for one part of this process, such as a capture or a consumer. The health check fails when
// a part has stopped calling Beat, even though its connections are open.
type Pulse struct {
	name string
	last atomic.Int64
}

// NewPulse starts watching a part, until Stop.
func NewPulse(name string) *Pulse {
	p := &Pulse{name: name}
	p.Beat()
	pulses.Store(p, struct{}{})
	return p
}

// Beat records progress.
func (p *Pulse) Beat() { p.last.Store(time.Now().UnixNano()) }

// Rest suspends the watch until the next Beat, for a part that has nothing to do.
func (p *Pulse) Rest() { p.last.Store(math.MaxInt64) }

// Stop ends the watch.
func (p *Pulse) Stop() { pulses.Delete(p) }

// Stalled names the parts that have made no progress for longer than the limit.
func Stalled(limit time.Duration) []string {
	stalled := []string{}
	for key := range pulses.Range {
		if p := key.(*Pulse); time.Since(time.Unix(0, p.last.Load())) > limit {
			stalled = append(stalled, p.name)
		}
	}
	slices.Sort(stalled)
	return stalled
}
