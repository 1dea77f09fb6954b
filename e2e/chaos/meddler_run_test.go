//go:build long

package chaos_test

import (
	"context"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	// Acts come in bursts, and the targets are compared after each. Otherwise the backfill that one act causes would
	// hide the damage that an earlier one has done.
	longestBurst = 6
	// The servers are copied after this many bursts, for later acts to restore.
	burstsBetweenCopies = 4
)

// run keeps the application, the watchers and any faults going around a script of acts, and then ends the pipeline.
func (m *meddler) run(script func()) {
	var stop context.CancelFunc
	m.working, stop = context.WithCancel(context.Background())
	defer m.saveLogs()
	defer m.workers.Wait()
	defer stop()
	m.startApplication()
	stopFaults := m.startFaults()
	defer stopFaults()
	script()
	stopFaults()
	stop()
	m.workers.Wait()
	m.requireRecovery()
	m.requireNoDuplicateAccount()
	if m.audit {
		m.requireAuditToProveAll()
	}
	m.until("status has no problem", func() error { return m.command("status") })
	m.down(m.audit || m.tampered.isEmpty())
	for _, kind := range []string{completeLookups, tokenLookups, claimsGranted, claimsRefused} {
		require.Positive(m.T, m.checked.count(kind), kind)
	}
}

// meddle deals acts from a shuffled deck, so that each comes about as often as any other. The audit's mode has no say
// in the choices.
func (m *meddler) meddle(acts []act, count int) {
	random := m.random()
	var deck []act
	for len(deck) < count {
		for _, i := range random.Perm(len(acts)) {
			deck = append(deck, acts[i])
		}
	}
	deck = deck[:count]
	for burst := 1; len(deck) > 0; burst++ {
		size := min(len(deck), 1+random.IntN(longestBurst))
		for _, a := range deck[:size] {
			time.Sleep(upTo(random, 400*time.Millisecond))
			m.perform(a)
		}
		deck = deck[size:]
		m.requireRecovery()
		if burst%burstsBetweenCopies == 0 {
			m.copyServers()
		}
	}
}

func (m *meddler) perform(a act) {
	m.lanesAtRest[a.on].Lock()
	defer m.lanesAtRest[a.on].Unlock()
	t := m.newTurn()
	m.note("%s (shard %s, store %s, table %s or %s)", a.name, t.shard.name, t.store, t.table, t.plainTable)
	a.do(t)
	m.faults.add(a.name)
}

// startFaults runs the fault suite's lanes, if they were asked for. A fault waits while its lane has to rest.
func (m *meddler) startFaults() (stop func()) {
	if !m.withFaults {
		return func() {}
	}
	ctx, cancel := context.WithCancel(m.working)
	var running sync.WaitGroup
	for on, faults := range m.lanes(m.seed) {
		random := m.random()
		running.Go(func() { m.inject(ctx, on, faults, random) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// withoutFaults lets the faults that have begun heal, and holds back the next ones.
func (m *meddler) withoutFaults(work func()) {
	for i := range m.lanesAtRest {
		m.lanesAtRest[i].Lock()
		defer m.lanesAtRest[i].Unlock()
	}
	work()
}

// requireRecovery waits for the pipeline under live writes, then holds the writes and compares every target.
func (m *meddler) requireRecovery() {
	m.withoutFaults(func() {
		// wait refuses at once while a target's own tables are missing, which the processes mend a moment later.
		m.until("it has recovered by itself", func() error { return m.command("wait", "--timeout", patience.String()) })
		m.writing.Lock()
		defer m.writing.Unlock()
		m.RequireRight()
		if m.moves {
			require.Contains(m.T, m.Must("route", "0"), m.route("0"), "the moved tenant's shard")
		}
		if m.audit {
			m.requireAuditToMend()
		}
	})
	if m.T.Failed() {
		m.T.FailNow()
	}
	m.count("comparisons of every target with the shards")
	m.note("every target is right")
}
