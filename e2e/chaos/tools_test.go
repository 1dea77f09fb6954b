//go:build long

package chaos_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// The audit is off, so that only the stream can have kept the targets right.
func TestPgRepackAndPgPartmanLeaveEveryAnswerRight(t *testing.T) {
	t.Parallel()
	w := &world{servers: sharedServers(t), seed: 1, tallies: &tallies{}}
	m := newMeddler(t, w, meddlerOptions{withTools: true})
	for _, s := range m.shards {
		s.AsSuperuser(fmt.Sprintf(`CREATE EXTENSION pg_repack;
			CREATE SCHEMA partman AUTHORIZATION %s; CREATE EXTENSION pg_partman SCHEMA partman;
			GRANT ALL ON ALL TABLES IN SCHEMA partman TO %[1]s`, s.Role))
	}
	m.run(func() {
		for _, step := range toolSteps {
			for _, s := range m.shards {
				m.note("%s on %s", step.name, s.name)
				step.do(m, s)
			}
			m.requireRecovery()
		}
	})
	t.Logf("writes:\n%v\nchecks:\n%v", &m.writes, &m.checks)
}

// Each step requires that the tool has really done its work.
var toolSteps = []struct {
	name string
	do   func(*meddler, *shard)
}{
	{"repack plain tables", func(m *meddler, s *shard) {
		m.repack(s, `relname IN ('arrivals', 'gadgets')`, "--table=arrivals", "--table=gadgets", "--no-order")
	}},
	{"repack a table in another order", func(m *meddler, s *shard) {
		m.repack(s, `relname = 'accounts'`, "--table=accounts", "--order-by=email DESC")
	}},
	{"create_parent", func(m *meddler, s *shard) {
		m.execAs(ownerOf(s.Database),
			fmt.Sprintf(`SELECT partman.create_parent('public.events', 'day', 'native', '%d')`, daysInPartition))
		m.awaitEvents(s, "events_p0")
	}},
	{"repack a partitioned table", func(m *meddler, s *shard) {
		m.repack(s, `relispartition AND relkind = 'r'`, "--parent-table=events", "--no-order")
	}},
	{"partition_data, out of the default partition", func(m *meddler, s *shard) {
		// The application runs ahead of the partitions that exist.
		m.oldestDay[s.name].Add(2 * daysInPartition)
		m.awaitEvents(s, "events_default")
		m.execAs(ownerOf(s.Database), `SELECT partman.partition_data_id('public.events', p_batch_count := 10)`)
		require.Zero(m.T, rig.Value[int](s.Database, `SELECT count(*) FROM events_default`))
		m.awaitEvents(s, "events_p50")
	}},
	{"run_maintenance, which drops old partitions", func(m *meddler, s *shard) {
		m.maintain(s, false)
		require.True(m.T, rig.Value[bool](s.Database, `SELECT to_regclass('events_p0') IS NULL`))
	}},
	{"run_maintenance, which detaches old partitions", func(m *meddler, s *shard) {
		m.oldestDay[s.name].Add(2 * daysInPartition)
		m.awaitEvents(s, "events_p70")
		m.maintain(s, true)
		require.False(m.T,
			rig.Value[bool](s.Database, `SELECT relispartition FROM pg_class WHERE relname = 'events_p20'`))
	}},
	{"partition_data, out of another table", func(m *meddler, s *shard) {
		s.Exec(`CREATE TABLE imported AS SELECT tenant, -id AS id, 'imported' || email AS email, n, day FROM events`)
		m.execAs(ownerOf(s.Database), `CALL partman.partition_data_proc('public.events', p_wait := 0, p_quiet := true,
			p_source_table := 'public.imported')`)
		require.Positive(m.T, rig.Value[int](s.Database, `SELECT count(*) FROM events WHERE id < 0`))
	}},
}

// repack runs pg_repack, and requires that the tables which a condition picks from pg_class have new files.
func (m *meddler) repack(s *shard, condition string, args ...string) {
	files := `SELECT relfilenode FROM pg_class WHERE ` + condition
	before := rig.Column[uint32](s.Database, files)
	require.NotEmpty(m.T, before)
	_, err := runClient(s.Database, "", "pg_repack", args...)
	m.must(err)
	for _, file := range rig.Column[uint32](s.Database, files) {
		require.NotContains(m.T, before, file)
	}
}

// maintain makes the next partitions, and retires those that end daysKept days or more before the latest event.
func (m *meddler) maintain(s *shard, keepTables bool) {
	s.Exec(`UPDATE partman.part_config SET retention = $1, retention_keep_table = $2`, fmt.Sprint(daysKept), keepTables)
	m.execAs(ownerOf(s.Database), `SELECT partman.run_maintenance()`)
}

func (m *meddler) awaitEvents(s *shard, partition string) {
	rig.Until(m.T, partition+" has rows", func() bool {
		return rig.Value[bool](s.Database, `SELECT count(*) >= 3 FROM `+partition)
	})
}
