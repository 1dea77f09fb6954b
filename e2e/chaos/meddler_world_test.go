//go:build long

package chaos_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/retry"
)

// patience is how long the pipeline may take to recover.
const patience = 90 * time.Second

type meddlerOptions struct {
	audit, withFaults bool
	// withTools gives the shards pg_repack and pg_partman, and leaves the partitions of events to the latter.
	withTools bool
}

// meddler is a world whose servers are meddled with while an application uses it.
type meddler struct {
	*world
	meddlerOptions
	// control is a database of its own in runs with an even seed, and otherwise the first store.
	control *rig.Database
	copies  []serverCopy

	working context.Context
	workers sync.WaitGroup
	// Each of the application's writes holds writing for reading, so that a comparison can hold them all back.
	writing sync.RWMutex

	// lastID numbers the rows, and whatever else needs a name of its own.
	lastID atomic.Int64
	// oldestDay is, by shard, where the events that the application keeps begin.
	oldestDay map[string]*atomic.Int64
	promises  promises
	claims    claims
	tampered  tampered
	// checked counts this run's checks. The world's tallies are for all runs.
	checked tally
}

func newMeddler(t *testing.T, w *world, o meddlerOptions) *meddler {
	m := &meddler{world: w, meddlerOptions: o, oldestDay: map[string]*atomic.Int64{"s1": {}, "s2": {}}}
	m.layOut(t, rig.Options{Schema: meddledSchema, Tables: meddledTables, Indexes: meddledIndexes},
		stack.PostgresOptions{Extensions: o.withTools})
	if o.withFaults {
		m.addProxies()
	}
	m.control = m.Stores["g1"]
	if m.seed%2 == 0 {
		m.control = rig.NewDatabase(t, m.stores)
		m.Set("control.url", "%q", m.control.URL)
	}
	for _, d := range []*rig.Database{m.Shards["s1"], m.Shards["s2"], m.Stores["g1"], m.Stores["g2"]} {
		d.Reconnect(d.Pool.Config().ConnString() + ownSettings(d.Server))
	}
	m.Set("audit.rows_per_second", "%d", map[bool]int{true: 1_000_000}[o.audit])
	m.WithSearch(m.search, `{"*": {}}`)
	m.WithAnalytics(m.clickHouse, `{"*": {}, gadgets: {order_by: [email]}}`)
	m.Excused = m.tampered.excuses
	m.fillTables()
	m.up()
	m.copyServers()
	if m.moves {
		m.moveFirstTenant()
	}
	m.note("the pipeline is up")
	return m
}

// moveFirstTenant leaves the first copy of the control database with a placement that is out of date.
func (m *meddler) moveFirstTenant() {
	to := otherShard[m.route("0")]
	m.reshard("a move is open", "start", "--key", "0", "--to", to)
	m.reshard("", "switch-writes")
	m.reshard("no move", "finish", "--grace", "1s")
	m.moved.Store("0", to)
	m.Wait()
}

func (m *meddler) count(check string) {
	m.checks.add(check)
	m.checked.add(check)
}

func (m *meddler) note(format string, args ...any) {
	m.T.Helper()
	m.T.Log(time.Now().UTC().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

// wrong fails the run, which goes on to the end of its burst.
func (m *meddler) wrong(format string, args ...any) {
	m.T.Helper()
	if !m.T.Failed() {
		m.note("WRONG: "+format, args...)
	}
	m.T.Fail()
}

// until repeats an attempt that can meet a deadlock, an ended session, or something that the pipeline has yet to mend.
func (m *meddler) until(what string, attempt func() error) {
	m.T.Helper()
	require.NoError(m.T, retry.For(context.Background(), patience, attempt), what)
}

func (m *meddler) command(args ...string) error {
	if outcome := m.Try(args...); outcome.Status != 0 {
		return fmt.Errorf("shardstream %s:\n%s", args[0], outcome.Output())
	}
	return nil
}

// saveLogs saves the processes' whole logs, which `go test -artifacts` keeps.
func (m *meddler) saveLogs() {
	if m.T.Failed() {
		m.T.Log(m.Try("status").Output())
	}
	for i, process := range m.started {
		m.must(os.WriteFile(filepath.Join(m.T.ArtifactDir(), fmt.Sprint(i, ".log")), []byte(process.Log()), 0o600))
	}
}
