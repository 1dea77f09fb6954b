//go:build long

package chaos_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/assert"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/retry"
)

// movingTenants are the first few, which also get a third of the writes.
const movingTenants = 4

var otherShard = map[string]string{"s1": "s2", "s2": "s1"}

// mover is an operator who moves tenants while others migrate and restore.
type mover struct {
	*world
	dice *rand.Rand
	// tenant is moving, and owner has its writes now.
	tenant, owner string
	// due is what is left of a shuffled list of the disturbances, and rounds how many such lists have been begun.
	due    []int
	rounds int
	// conversions is how often each price has been raised by one.
	conversions int
	// controlDumps has one from the start of each move.
	controlDumps []string
}

// A moveCommand is one of reshard's. alreadyDone is in its error if an earlier attempt has succeeded.
type moveCommand struct {
	args        []string
	alreadyDone string
}

// A disturbance happens around a command, which it may try or run itself.
var disturbances = []struct {
	kind string
	do   func(*mover, moveCommand)
}{
	{"a partition rotates", func(m *mover, _ moveCommand) { m.rotate(m.dice) }},
	{"a migration converts values", (*mover).convertPrices},
	{"the zoo is migrated", (*mover).migrateZoo},
	{"the control database is restored", (*mover).restoreControl},
	{"a shard is restored", (*mover).restoreShard},
}

// moveTenants moves one after another under the faults. It goes on until each disturbance has happened, and sees the
// last move to its end.
func (w *world) moveTenants(ctx context.Context, random *rand.Rand) {
	m, owners := &mover{world: w, dice: random}, map[string]string{}
	for ctx.Err() == nil || m.rounds == 0 || m.rounds == 1 && len(m.due) > 0 {
		m.tenant = strconv.Itoa(random.IntN(movingTenants))
		if m.owner = owners[m.tenant]; m.owner == "" {
			m.owner, _ = w.placement.Owner(m.tenant)
		}
		m.move()
		owners[m.tenant] = m.owner
	}
	w.zoo.Finish(random)
	m.requireEachPriceConvertedOnce()
}

func (m *mover) move() {
	m.reshard("a move is open", "start", "--key", m.tenant, "--to", otherShard[m.owner])
	m.controlDumps = append(m.controlDumps, m.client(m.Stores["g1"], "", "pg_dump", "--schema="+m.controlSchema()))
	m.handOver("switch-writes")
	end, kind := "finish", "move"
	if m.dice.IntN(3) == 0 {
		m.handOver("rollback")
		end, kind = "cancel", "move, rolled back"
	}
	m.disturb(moveCommand{[]string{end, "--grace", "1s"}, "no move"})
	m.writes.add(kind)
}

func (m *mover) handOver(action string) {
	m.disturb(moveCommand{args: []string{action, "--budget", "500ms", "--timeout", "5s"}})
	m.owner = otherShard[m.owner]
}

// disturb runs a command to its end, under the next disturbance.
func (m *mover) disturb(c moveCommand) {
	if len(m.due) == 0 {
		m.due, m.rounds = m.dice.Perm(len(disturbances)), m.rounds+1
	}
	d := disturbances[m.due[0]]
	m.due = m.due[1:]
	m.T.Logf("around %s of tenant %s, %s", c.args[0], m.tenant, d.kind)
	d.do(m, c)
	m.reshard(c.alreadyDone, c.args...)
	m.faults.add("during a move, " + d.kind)
}

// attempt tries a command once. Between two shards' migrations, it may rightly be refused.
func (m *mover) attempt(c moveCommand) {
	outcome := m.Try(append([]string{"reshard"}, c.args...)...)
	m.T.Logf("reshard %s, between two shards' migrations: %d %.500s", c.args[0], outcome.Status, outcome.Stderr)
}

// convertPrices leaves the tables alike throughout, and no migration tool records it. The comment keeps an attempt
// whose answer was lost from being repeated.
func (m *mover) convertPrices(c moveCommand) {
	m.conversions++
	sql := fmt.Sprintf(`DO $$ BEGIN LOCK prices;
		IF obj_description('prices'::regclass, 'pg_class') IS DISTINCT FROM '%d' THEN
			ALTER TABLE prices ALTER amount TYPE bigint USING amount + 1; COMMENT ON TABLE prices IS '%[1]d';
		END IF; END $$`, m.conversions)
	for n, i := range m.dice.Perm(len(m.shards)) {
		if n > 0 {
			m.attempt(c)
		}
		m.persist(func() error { return pg.Exec(context.Background(), m.shards[i].Pool, sql) })
	}
}

func (m *mover) migrateZoo(c moveCommand) {
	m.zoo.Migrate(m.dice)
	m.attempt(c)
	m.zoo.Migrate(m.dice)
}

func (m *mover) requireEachPriceConvertedOnce() {
	var amounts []int
	for _, s := range m.shards {
		m.persist(func() error {
			found, err := pg.Column[int](context.Background(), s.Pool, `SELECT amount FROM prices`)
			amounts = append(amounts, found...)
			return err
		})
	}
	assert.Equal(m.T, slices.Repeat([]int{m.conversions}, tenants), amounts)
}

// persist repeats an attempt while servers are down.
func (w *world) persist(attempt func() error) {
	w.must(retry.For(context.Background(), rig.Timeout, attempt))
}

// reshard repeats a command, as an operator would, until it succeeds or says that an earlier attempt did.
func (w *world) reshard(alreadyDone string, args ...string) {
	rig.Until(w.T, "reshard "+args[0]+" succeeds", func() bool {
		outcome := w.Try(append([]string{"reshard"}, args...)...)
		w.T.Logf("reshard %s: %d %.500s", args[0], outcome.Status, outcome.Stderr)
		return outcome.Status == 0 || alreadyDone != "" && strings.Contains(outcome.Stderr, alreadyDone)
	})
}
