package credit

import "time"

const (
	// leastWindow, about 2,000 rows, is what may be in flight before anything is known of the targets' speed.
	// mostWindow, about 150,000 rows, keeps a fast target busy, and bounds the harm if it suddenly slows down.
	leastWindow, mostWindow = 1 << 20, 96 << 20
	// chunksInWindow lets the next chunk be read while the targets consume the ones before.
	chunksInWindow = 4
	mostGrowth     = 4
	// leastDelay is above what a chunk needs to pass through an idle pipeline.
	leastDelay = 500 * time.Millisecond
	// After windowLife with no chunk consumed, a window says nothing of the targets any more.
	windowLife = 10 * time.Second
)

// window is how much may be in flight. The zero value is the least.
type window struct {
	bytes   int
	adapted time.Time
}

func (w *window) size() int {
	if time.Since(w.adapted) > windowLife {
		return leastWindow
	}
	return w.bytes
}

// adapt learns that the targets took some time for what was in flight. The window becomes what they would consume in
// the wanted time at that rate. It grows only as far as its use has shown to be safe, give or take mostGrowth.
func (w *window) adapt(inFlight int, took, wanted time.Duration) {
	atThatRate := float64(inFlight) * float64(wanted) / float64(max(took, time.Millisecond))
	bytes := min(int(min(atThatRate, mostWindow)), max(w.size(), mostGrowth*inFlight))
	w.bytes, w.adapted = max(bytes, leastWindow), time.Now()
}
