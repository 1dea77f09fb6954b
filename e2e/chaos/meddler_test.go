//go:build long

package chaos_test

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
)

// act is something that a DBA or a migration tool does. To add one, add it to one of the lists in allActs.
type act struct {
	name string
	// on is the lane of faults that could take the act's server down. That lane rests during the act.
	on int
	do func(*turn)
}

var allActs = slices.Concat(publicationActs, tableActs, typeActs, settingActs, storeActs, analyticsActs, searchActs)

func TestNothingIsSilentlyWrongUnderAMeddler(t *testing.T) {
	acts, count := chosenActs(t)
	withFaults := os.Getenv("FAULTS") != ""
	startServers := startServers
	if !withFaults {
		startServers = sharedServers
	}
	servers := startServers(t)
	modes := map[string]*tallies{}
	for _, mode := range auditModes(t) {
		modes[mode] = &tallies{}
	}
	t.Cleanup(func() {
		for mode, counts := range modes {
			t.Logf("with the audit %s\nacts and faults:\n%v\nwrites:\n%v\nchecks:\n%v",
				mode, &counts.faults, &counts.writes, &counts.checks)
		}
	})
	for _, seed := range seeds(t) {
		for _, mode := range auditModes(t) {
			t.Run(fmt.Sprintf("seed=%d,audit=%s", seed, mode), func(t *testing.T) {
				if !withFaults {
					t.Parallel()
				}
				w := &world{servers: servers, seed: seed, moves: seed%3 == 0, tallies: modes[mode]}
				m := newMeddler(t, w, meddlerOptions{audit: mode == "on", withFaults: withFaults})
				m.run(func() { m.meddle(acts, count) })
			})
		}
	}
}

func sharedServers(t *testing.T) *servers {
	return &servers{
		kafka: stacktest.Kafka(t), stores: stacktest.Postgres(t),
		search: stacktest.Search(t), clickHouse: stacktest.ClickHouse(t),
	}
}

// chosenActs reads ACTS, a regular expression for the acts' names, and COUNT, which is how many each run does.
func chosenActs(t *testing.T) (acts []act, count int) {
	pattern, err := regexp.Compile(os.Getenv("ACTS"))
	require.NoError(t, err, "ACTS is a regular expression")
	acts = slices.DeleteFunc(slices.Clone(allActs), func(a act) bool { return !pattern.MatchString(a.name) })
	require.NotEmpty(t, acts, "ACTS matches no act's name")
	count, err = strconv.Atoi(cmp.Or(os.Getenv("COUNT"), strconv.Itoa(min(32, 2*len(acts)))))
	require.NoError(t, err, "COUNT is a number")
	return acts, count
}

// auditModes reads AUDIT. Without it, each seed runs in both modes.
func auditModes(t *testing.T) []string {
	modes := []string{"on", "off"}
	if os.Getenv("AUDIT") == "" {
		return modes
	}
	require.Contains(t, modes, os.Getenv("AUDIT"), "AUDIT is on or off")
	return []string{os.Getenv("AUDIT")}
}
