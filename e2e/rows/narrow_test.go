package rows_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// events has 100 rows for each of four days. It has no TOAST table, so a rewrite leaves the least trace.
const eventsSchema = `
	CREATE TABLE events (tenant int NOT NULL, id int, at timestamptz, email varchar(40), note varchar(20), size int,
		PRIMARY KEY (tenant, id, at)) PARTITION BY RANGE (at);
	CREATE TABLE day1 PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2027-01-02 00:00+00');
	CREATE TABLE day2 PARTITION OF events FOR VALUES FROM ('2027-01-02 00:00+00') TO ('2027-01-03 00:00+00');
	CREATE TABLE day3 PARTITION OF events FOR VALUES FROM ('2027-01-03 00:00+00') TO ('2027-01-04 00:00+00');
	CREATE TABLE day4 PARTITION OF events FOR VALUES FROM ('2027-01-04 00:00+00') TO ('2027-01-05 00:00+00');`

// fillDay writes 100 rows, the first at the very start of the day and the last at its very end.
func fillDay(table string, tenant, day int) string {
	return fmt.Sprintf(`INSERT INTO %s SELECT %d + n %% 2, n,
		timestamptz '2027-01-%02[3]d 00:00+00' + CASE n WHEN 99 THEN '23:59:59.999999' ELSE n * interval '7.5 s' END,
		'user%[3]d-' || n, 'note', n FROM generate_series(0, 99) n;`, table, tenant, day)
}

func attachDay(table string, day int) string {
	return fmt.Sprintf(`ALTER TABLE events ATTACH PARTITION %s
		FOR VALUES FROM ('2027-01-%02d 00:00+00') TO ('2027-01-%02d 00:00+00');`, table, day, day+1)
}

func newEvents(t *testing.T) *pipeline {
	t.Helper()
	p := newPipeline(t, rig.Options{
		Schema: eventsSchema, Tables: `{events: {shard_key: tenant}}`,
		Indexes: `{by_email: {table: events, columns: [email], include: [size]}}`,
	})
	for day := 1; day <= 4; day++ {
		p.s1.Exec(fillDay("events", 1, day))
		p.s2.Exec(fillDay("events", 3, day))
	}
	return p
}

// stepReading is step for the first shard. It requires that all shards together read at most some rows for it.
func (p *pipeline) stepReading(most int, statements ...string) {
	p.t.Helper()
	read := func() (rows int) {
		for _, shard := range p.Shards {
			rows += p.backfills(shard).Rows
		}
		return rows
	}
	before := read()
	p.step(p.s1, statements...)
	require.LessOrEqual(p.t, read()-before, most, "rows read for %q", statements)
}

func TestAChangeToOnePartitionReadsNoOtherAndRefusesNoLookup(t *testing.T) {
	t.Parallel()
	p := newEvents(t).onEveryTarget()
	prober := p.Up().Probe("by_email", "max_staleness=1m")
	subscriber := p.SubscribeToRegions("regions")
	subscriber.RequireRight()

	before := p.backfills(p.s1)
	p.step(p.s1, `CREATE TABLE day5 (LIKE events);`+attachDay("day5", 5), `VACUUM FULL day2`,
		`ALTER TABLE events ALTER email TYPE text, ALTER note TYPE varchar(30)`)
	require.Equal(t, before, p.backfills(p.s1), "these change no row")

	p.stepReading(0, `TRUNCATE day5`, `DROP TABLE day5`, `DROP TABLE day1`,
		`ALTER TABLE events DETACH PARTITION day2 CONCURRENTLY`)
	p.stepReading(1, `TRUNCATE day3; INSERT INTO events VALUES (1, 0, '2027-01-03 00:00+00', 'after')`)
	prober.RequireAllOK()

	p.stepReading(100, `CREATE TABLE day6 (LIKE events);`+fillDay("day6", 1, 6)+attachDay("day6", 6))
	p.stepReading(50, `CREATE TABLE twin (LIKE events);`+fillDay("twin", 1, 4)+`DELETE FROM twin WHERE id < 50;
		UPDATE twin SET email = 'twin' || id; DROP TABLE day4;`+attachDay("twin", 4))
	subscriber.RequireRight()
}

func TestAnswersSayWhichRowsAGapMayConcern(t *testing.T) {
	t.Parallel()
	p := newEvents(t)
	p.s1.Exec(`CREATE TABLE others PARTITION OF events DEFAULT`)
	capture, api := p.upSeparately()
	lookup := func(email string, parameters ...string) rig.Answer {
		return api.Lookup("by_email", email, append(parameters, "max_staleness=1m")...)
	}
	complete := func(email string) bool {
		answer := lookup(email)
		require.Equal(t, http.StatusOK, answer.Status, "%s: %s", email, answer.Body)
		return answer.Complete
	}
	// during runs its checks while a lock keeps the backfill for some DDL from reading.
	during := func(ddl string, check func()) {
		capture.Stop()
		p.s1.Exec(ddl)
		unlock := begin(t, p.s1, `LOCK TABLE events`)
		capture = p.startCapture()
		check()
		unlock()
		p.RequireRight()
	}

	during(`DROP TABLE day1`, func() {
		rig.Until(t, "a row of the dropped partition is in doubt", func() bool { return !complete("user1-5") })
		require.True(t, complete("user2-5") && complete("nobody"))
	})
	during(`ALTER TABLE events ALTER size TYPE bigint USING size * 2`, func() {
		rig.Until(t, "an included value is in doubt", func() bool { return !complete("user2-5") })
		require.True(t, complete("nobody"))
	})
	during(`CREATE TABLE day6 (LIKE events);`+fillDay("day6", 1, 6)+attachDay("day6", 6), func() {
		token := "s1:" + rig.Value[string](p.s1, `SELECT pg_current_wal_insert_lsn()::text`)
		require.Equal(t, http.StatusGatewayTimeout, lookup("user6-5", "after="+token, "timeout=1s").Status)
		rig.Until(t, "the index says that it lacks rows", func() bool {
			return lookup("user6-5").Status == http.StatusServiceUnavailable
		})
	})
}
