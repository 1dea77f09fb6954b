//go:build long

package chaos_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/retry"
)

// seeds reads SEED, a list. Without it, the quick run has one fixed seed and the full run ten.
func seeds(t *testing.T) (seeds []uint64) {
	for text := range strings.FieldsFuncSeq(os.Getenv("SEED"), func(r rune) bool { return r == ',' || r == ' ' }) {
		seed, err := strconv.ParseUint(text, 10, 64)
		require.NoError(t, err, "SEED is a list of numbers")
		seeds = append(seeds, seed)
	}
	if seeds == nil {
		return rig.Scale([]uint64{1}, []uint64{1, 2, 3, 4, 5, 6, 7, 8, 9, 10})
	}
	return seeds
}

// length reads FOR, which is how long each seed's faults go on.
func length(t *testing.T) time.Duration {
	if os.Getenv("FOR") == "" {
		return rig.Scale(12*time.Second, 60*time.Second)
	}
	d, err := time.ParseDuration(os.Getenv("FOR"))
	require.NoError(t, err, "FOR is a duration such as 5m")
	return d
}

// tally counts what happened, by kind.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

type tallies struct{ faults, writes, checks tally }

func (t *tally) add(kind string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[kind]++
}

func (t *tally) count(kind string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts[kind]
}

func (t *tally) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var text strings.Builder
	total := 0
	for _, kind := range slices.Sorted(maps.Keys(t.counts)) {
		fmt.Fprintf(&text, "%8d  %s\n", t.counts[kind], kind)
		total += t.counts[kind]
	}
	return fmt.Sprintf("%s%8d  in all", &text, total)
}

func TestNothingIsLostOrStaleUnderRandomFaults(t *testing.T) {
	t.Parallel()
	servers := startServers(t)
	var counts tallies
	for _, seed := range seeds(t) {
		ok := t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			newWorld(t, servers, seed, &counts).run(length(t))
		})
		require.True(t, ok, "repeat it with: make chaos SEED=%d", seed)
	}
	t.Logf("faults:\n%v\nwrites:\n%v\nchecks during the faults:\n%v", &counts.faults, &counts.writes, &counts.checks)
	for _, kind := range []string{
		completeLookups, "counters read from the index", "counters read from search", "counters read from ClickHouse",
		takenKeys, keptRows, retiredRows, grantedLogins, refusedLogins,
	} {
		require.Positive(t, counts.checks.count(kind), kind)
	}
}

func (w *world) run(length time.Duration) {
	working, stopWorking := context.WithCancel(context.Background())
	var workers, lanes sync.WaitGroup
	defer workers.Wait()
	defer stopWorking()
	for range writers {
		random := w.random()
		workers.Go(func() { w.write(working, random) })
	}
	for _, watch := range w.watchers() {
		workers.Go(func() {
			for retry.Sleep(working, 100*time.Millisecond) == nil {
				watch(working)
			}
		})
	}
	w.injectAlone(w.inFlightFaults(), w.random())
	faulting, stopFaults := context.WithTimeout(working, length)
	defer stopFaults()
	for on, lane := range w.lanes(w.seed) {
		random := w.random()
		lanes.Go(func() { w.inject(faulting, on, lane, random) })
	}
	// Rotations and migrations hold a move up, so one after another would leave none to finish. A move has its own.
	reshape, forReshaping := w.keepRotating, w.random()
	if w.moves {
		reshape = w.moveTenants
	} else {
		random := w.random()
		lanes.Go(func() { w.changeZoo(faulting, length, random) })
	}
	lanes.Go(func() { reshape(faulting, forReshaping) })
	lanes.Wait()
	// The watchers see the recovery too, which is where a replay would show.
	w.Wait()
	stopWorking()
	workers.Wait()
	w.RequireRight()
	w.down(true)
}
