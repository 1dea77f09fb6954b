package stream_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// writeUnseen deletes, changes and adds users. The last is u101.
func (p *pipeline) writeUnseen() (committed time.Time) {
	p.shard.Exec(`DELETE FROM users WHERE id % 3 = 0; UPDATE users SET email = 'new' || id WHERE id % 3 = 1;` +
		insert("users", 101, 101))
	return time.Now()
}

// requireGapHealed loses the slot while capture is stopped and users change.
func (p *pipeline) requireGapHealed(reason string, lose func()) {
	p.T.Helper()
	p.shard.Exec(insert("users", 1, 100))
	p.Set("backfill.rows_per_second", "987654")
	capture, api := p.upSeparately()
	capture.Stop()
	p.awaitSlot("NOT active")
	committed := p.writeUnseen()
	lose()

	slow := p.startCapture("987654", "1")
	slow.AwaitLog(reason)
	rig.Until(p.T, "lookups say that the index is loading", func() bool {
		answer := api.Lookup("users", "u101")
		require.False(p.T, answer.Complete && answer.AsOf.After(committed), answer.Body)
		return answer.Status == http.StatusServiceUnavailable && strings.Contains(answer.Body, "loading")
	})
	require.False(p.T, api.Lookup("users", "u99").Complete, "an answer that may hold a deleted row is not complete")
	slow.Stop()

	p.startCapture()
	p.awaitFound(api, "u101", committed)
	p.RequireRight()
	require.Equal(p.T, 2, p.era())
}

func TestADroppedSlotIsHealedAndLookupsSayIncompleteMeanwhile(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	p.requireGapHealed("slot is gone", func() { p.shard.Exec(`SELECT pg_drop_replication_slot($1)`, p.slot()) })
}

func TestASlotMadeAgainByHandIsNotTrusted(t *testing.T) {
	t.Parallel()
	p := onOwnServer(t)
	p.requireGapHealed("another program made", func() {
		p.shard.Exec(`SELECT pg_drop_replication_slot($1), pg_create_logical_replication_slot($1, 'pgoutput')`,
			p.slot())
	})
}

func TestAnInvalidatedSlotIsHealed(t *testing.T) {
	t.Parallel()
	p := onOwnServer(t)
	p.requireGapHealed("slot was invalidated", func() {
		p.shard.AsSuperuser(`ALTER SYSTEM SET max_slot_wal_keep_size = '16MB'`)
		p.shard.AsSuperuser(`SELECT pg_reload_conf()`)
		rig.Until(t, "the slot is lost", func() bool {
			p.shard.AsSuperuser(`SELECT pg_switch_wal(); CHECKPOINT`)
			return p.slotIs("wal_status = 'lost'")
		})
		p.shard.AsSuperuser(`ALTER SYSTEM RESET max_slot_wal_keep_size`)
		p.shard.AsSuperuser(`SELECT pg_reload_conf()`)
	})
}

func TestADroppedPublicationIsReportedAndSetupHealsIt(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	p.shard.Exec(insert("users", 1, 100))
	capture, api := p.upSeparately()
	capture.Stop()
	p.shard.Exec(`DROP PUBLICATION ` + p.own())
	committed := p.writeUnseen()
	require.Contains(t, strings.Join(p.Status().Shards[0].Problems, ""), "publication "+p.own()+" is missing")

	p.Must("setup")
	require.Equal(t, 3, rig.Value[int](p.shard, `SELECT count(*) FROM pg_publication_tables`))
	p.startCapture()
	p.awaitFound(api, "u101", committed)
	p.RequireRight()
}

func TestAPublicationMadeAgainByHandIsHealed(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{})
	p.shard.Exec(insert("users", 1, 100))
	capture, api := p.upSeparately()
	capture.Stop()
	p.shard.Exec(`DROP PUBLICATION ` + p.own())
	committed := p.writeUnseen()
	p.shard.Exec(`CREATE PUBLICATION ` + p.own() + ` FOR TABLE users, notes, ` + p.own() + `.signals`)

	p.startCapture()
	p.awaitFound(api, "u101", committed)
	p.RequireRight()
}
