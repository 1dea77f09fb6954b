//go:build long

package rows_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/e2e/rig"
)

// rotation keeps a table of days: it adds the next, and retires the oldest.
type rotation struct {
	shard          *rig.Database
	oldest, newest int
	// arrived counts the rows that came with attached partitions.
	arrived int
}

const rowsOfALateDay = 1000

func dayBounds(day int) string {
	return fmt.Sprintf(`FOR VALUES FROM (date '2027-01-01' + %d) TO (date '2027-01-01' + %d)`, day, day+1)
}

func dayRows(table string, day, rows int) string {
	return fmt.Sprintf(`INSERT INTO %s SELECT n %% 100, n, date '2027-01-01' + %d, 'user%[2]d-' || n, n
		FROM generate_series(1, %d) n`, table, day, rows)
}

// turn does one rotation, each time in another way.
func (r *rotation) turn(ctx context.Context) error {
	next, old := fmt.Sprint("day", r.newest+1), fmt.Sprint("day", r.oldest)
	create := "CREATE TABLE " + next + " (LIKE events)"
	attach := "ALTER TABLE events ATTACH PARTITION " + next + " " + dayBounds(r.newest+1)
	statements := [][]string{
		{"CREATE TABLE " + next + " PARTITION OF events " + dayBounds(r.newest+1), "DROP TABLE " + old},
		{create, attach, "ALTER TABLE events DETACH PARTITION " + old + " CONCURRENTLY", "DROP TABLE " + old},
		{create, dayRows(next, r.newest+1, rowsOfALateDay), attach, "TRUNCATE " + old, "DROP TABLE " + old},
	}[r.oldest%3]
	if r.oldest%3 == 2 {
		r.arrived += rowsOfALateDay
	}
	r.oldest, r.newest = r.oldest+1, r.newest+1
	for _, sql := range statements {
		if _, err := r.shard.Pool.Exec(ctx, sql); err != nil {
			return fmt.Errorf("%s: %w", sql, err)
		}
	}
	return nil
}

func every(stop context.Context, interval time.Duration, do func() error) func() error {
	return func() error {
		for ticks := time.Tick(interval); ; {
			select {
			case <-stop.Done():
				return nil
			case <-ticks:
				if err := do(); err != nil {
					return err
				}
			}
		}
	}
}

func TestALargeTableIsRotatedBackfilledAndWidenedWithNoLookupRefused(t *testing.T) {
	const days = 200
	rowsOfADay, interval := rig.Scale(1_000, 50_000), rig.Scale(2*time.Second, 10*time.Second)
	p := newPipeline(t, rig.Options{
		Servers: rig.Shards(1), Tables: `{events: {shard_key: tenant}}`,
		Indexes: `{by_email: {table: events, columns: [email], include: [size]}}`,
		Schema: `CREATE TABLE events (tenant int NOT NULL, id int, day date, email varchar(40), size int,
			PRIMARY KEY (tenant, id, day)) PARTITION BY RANGE (day)`,
	})
	for day := range days {
		p.s1.Exec(fmt.Sprintf("CREATE TABLE day%d PARTITION OF events %s", day, dayBounds(day)))
		p.s1.Exec(dayRows(fmt.Sprint("day", day), day, rowsOfADay))
	}
	p.Must("setup")
	api := p.Start()
	wait := func() { p.Must("wait", "--timeout", "30m") }
	wait()
	prober := api.Probe("by_email")

	r, written := &rotation{shard: p.s1, newest: days - 1}, 0
	stop, end := context.WithCancel(t.Context())
	defer end()
	var load errgroup.Group
	load.Go(every(stop, interval, func() error { return r.turn(t.Context()) }))
	load.Go(every(stop, 10*time.Millisecond, func() error {
		written++
		_, err := p.s1.Pool.Exec(t.Context(), fmt.Sprintf(`
			INSERT INTO events VALUES (1, -%d, date '2027-01-01' + %d, 'new%[1]d');
			UPDATE events SET email = 'changed%[1]d'
			WHERE (tenant, id, day) = (%[1]d %% 100, %[1]d, date '2027-01-01' + %[2]d)`,
			written, days-1))
		return err
	}))
	whole := func() int {
		return rig.Value[int](p.s1, `SELECT count(*) FROM `+p.own("backfills")+` WHERE keys IS NULL`)
	}
	phase := func(name string, backfills int, do func()) {
		before, started := whole(), time.Now()
		do()
		// Each way of rotating has its turn.
		goal := rig.Value[int](p.s1, `SELECT max(substr(inhrelid::regclass::text, 4)::int) + 3 FROM pg_inherits
			WHERE inhparent = 'events'::regclass`)
		rig.Until(t, "three more rotations", func() bool {
			return rig.Value[bool](p.s1, `SELECT to_regclass($1) IS NOT NULL`, fmt.Sprint("day", goal))
		})
		wait()
		t.Logf("%s: %s, probes by status %v", name, time.Since(started).Round(time.Second), prober.Counts())
		require.Equal(t, backfills, whole()-before, "backfills of the whole table for: %s", name)
	}
	phase("rotation alone", 0, func() {})
	phase("the key widened", 0, func() { p.s1.Exec(`ALTER TABLE events ALTER email TYPE text`) })
	phase("a full backfill", 1, func() { p.Must("backfill") })
	prober.RequireAllOK()
	// The stream waits while Postgres decodes a rewrite of the table, so answers age. They must not become incomplete.
	prober = api.Probe("by_email", "max_staleness=5m")
	phase("an included column widened", 1, func() { p.s1.Exec(`ALTER TABLE events ALTER size TYPE bigint`) })
	end()
	require.NoError(t, load.Wait())
	wait()
	prober.RequireAllOK()

	read := rig.Value[int](p.s1,
		`SELECT sum((progress ->> 'rows')::int) FROM `+p.own("backfills")+` WHERE keys IS NOT NULL`)
	t.Logf("%d rotations read %d rows, beside %d writes", r.oldest, read, written)
	require.LessOrEqual(t, read, r.arrived)
	p.Must("verify")
}
