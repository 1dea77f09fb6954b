package chaos_test

import (
	"context"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/shardstream/shardstream/e2e/rig"
)

// movingTenants are the first few, which also get a third of the writes.
const movingTenants = 4

var otherShard = map[string]string{"s1": "s2", "s2": "s1"}

// moveTenants moves one after another under the faults, and sees the last to its end.
func (w *world) moveTenants(ctx context.Context, random *rand.Rand) {
	owners := map[int]string{}
	for ctx.Err() == nil {
		tenant := random.IntN(movingTenants)
		if owners[tenant] == "" {
			owners[tenant], _ = w.placement.Owner(strconv.Itoa(tenant))
		}
		to := otherShard[owners[tenant]]
		w.reshard("a move is open", "start", "--key", strconv.Itoa(tenant), "--to", to)
		if random.IntN(2) == 0 {
			w.rotate(random)
		}
		w.reshard("", "switch-writes", "--budget", "500ms")
		if random.IntN(2) == 0 {
			w.rotate(random)
		}
		if random.IntN(3) == 0 {
			w.reshard("", "rollback", "--budget", "500ms")
			w.reshard("no move", "cancel", "--grace", "1s")
			w.writes.add("move, rolled back")
			continue
		}
		w.reshard("no move", "finish", "--grace", "1s")
		w.writes.add("move")
		owners[tenant] = to
	}
}

// reshard repeats a command, as an operator would, until it succeeds or says that an earlier attempt did.
func (w *world) reshard(alreadyDone string, args ...string) {
	rig.Until(w.T, "reshard "+args[0]+" succeeds", func() bool {
		outcome := w.Try(append([]string{"reshard"}, args...)...)
		w.T.Logf("reshard %s: %d %.500s", args[0], outcome.Status, outcome.Stderr)
		return outcome.Status == 0 || alreadyDone != "" && strings.Contains(outcome.Stderr, alreadyDone)
	})
}
