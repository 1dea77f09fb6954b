//go:build long

package chaos_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/retry"
)

// Visits and calls have a partition for each of a few days, and a rotation replaces one of those on one shard.
// The tables are alike, but visits are on replica_identity: key.
var rotatedTables = []string{"visits", "calls"}

const (
	rotatedDays, rotatedIDs, rotatedTenants = 3, 6, 8

	rotatedSchema = `
		CREATE TABLE visits (tenant bigint, id int, day int, email text, n int NOT NULL DEFAULT 0,
			photo text DEFAULT repeat(md5(random()::text), 100), PRIMARY KEY (tenant, id, day))
			PARTITION BY RANGE (day);
		ALTER TABLE visits ALTER photo SET STORAGE EXTERNAL;
		CREATE TABLE calls (LIKE visits INCLUDING ALL) PARTITION BY RANGE (day);`

	keptRows    = "complete lookups of rows in partitions that are attached"
	retiredRows = "complete lookups of rows in partitions that were retired"
)

// rotatedWrites take a tenant, an id and a day. They fail while that day has no partition.
var rotatedWrites = []struct{ kind, sql string }{
	{"insert", `INSERT INTO %s VALUES ($1, $2, $3, 'guest' || $2::int) ON CONFLICT DO NOTHING`},
	{"insert", `INSERT INTO %s VALUES ($1, $2, $3, 'host' || $2::int) ON CONFLICT DO NOTHING`},
	{"update", `UPDATE %s SET n = n + 1 WHERE tenant = $1 AND (id = $2 OR day = $3)`},
	{"change of partition", `UPDATE %s SET day = $3 WHERE tenant = $1 AND id = $2`},
	{"delete", `DELETE FROM %s WHERE tenant = $1 AND id = $2 AND day = $3`},
}

func (w *world) writeRotated(random *rand.Rand) {
	write, tenant := rotatedWrites[random.IntN(len(rotatedWrites))], random.IntN(rotatedTenants)
	sql := fmt.Sprintf(write.sql, rotatedTables[random.IntN(len(rotatedTables))])
	w.exec(write.kind, tenant, sql, tenant, 1+random.IntN(rotatedIDs), random.IntN(rotatedDays))
}

// The statements of a rotation can be repeated, since an attempt whose answer was lost may have committed.
// {rows} include the partition's next witness. The file skips tables that are named as the partitions are.
const (
	dropLeaf   = `DROP TABLE IF EXISTS {leaf};`
	createLeaf = dropLeaf + `CREATE TABLE {leaf} PARTITION OF {table} {bounds}; INSERT INTO {table} {rows};`
	loadLeaf   = dropLeaf + `CREATE TABLE {leaf} (LIKE {table} INCLUDING ALL); INSERT INTO {leaf} {rows};`
	detachLeaf = `DO $$ BEGIN IF {attached} THEN ALTER TABLE {table} DETACH PARTITION {leaf}; END IF; END $$;`
	attachLeaf = `DO $$ BEGIN IF NOT {attached} THEN ALTER TABLE {table} ATTACH PARTITION {leaf} {bounds}; END IF;
		END $$;`
	// editLeaf leaves most rows as they were.
	editLeaf = `DELETE FROM {leaf} WHERE id IN (0, 1); UPDATE {leaf} SET n = n + 1 WHERE id = 2;
		INSERT INTO {leaf} {rows};`
	detachConcurrently = `ALTER TABLE {table} DETACH PARTITION {leaf} CONCURRENTLY`
)

// rotations list transactions. The first removes the partition's witness, and the last brings the next one.
var rotations = []struct {
	kind  string
	steps []string
}{
	{"partition dropped, and another created", []string{dropLeaf, createLeaf}},
	{"partition dropped, and another attached with rows", []string{dropLeaf, loadLeaf, attachLeaf}},
	{"partition detached, edited and attached again", []string{detachLeaf, editLeaf, attachLeaf}},
	{"partition detached concurrently, and another attached", []string{detachConcurrently, loadLeaf, attachLeaf}},
	{"partition truncated", []string{`TRUNCATE {leaf}`, `INSERT INTO {table} {rows}`}},
	{"partition swapped in one transaction", []string{loadLeaf + attachLeaf}},
}

type partition struct {
	shard, table string
	day          int
}

// witness is a row that stays in its partition until a rotation retires it. Its times are moments after the commits.
type witness struct {
	partition
	email          string
	added, retired time.Time
	// leaving is set before the rotation begins.
	leaving bool
}

// rotator is the state of the rotations, which come one after another.
type rotator struct {
	witnessing sync.Mutex
	witnesses  []witness
	// due has the rotations that are left of this round.
	due []int
}

func (r *rotator) witnessed() []witness {
	r.witnessing.Lock()
	defer r.witnessing.Unlock()
	return slices.Clone(r.witnesses)
}

func (r *rotator) noteWitnesses(in partition, note func(*witness)) {
	r.witnessing.Lock()
	defer r.witnessing.Unlock()
	for i := range r.witnesses {
		if r.witnesses[i].partition == in && r.witnesses[i].retired.IsZero() {
			note(&r.witnesses[i])
		}
	}
}

func (w *world) createPartitions() {
	for _, s := range w.shards {
		for _, table := range rotatedTables {
			for day := range rotatedDays {
				w.replacePartition(partition{s.name, table, day}, []string{createLeaf}, func() {})
			}
		}
	}
}

// keepRotating sees its last rotation to its end.
func (w *world) keepRotating(ctx context.Context, random *rand.Rand) {
	for retry.Sleep(ctx, upTo(random, 2*time.Second)) == nil {
		w.rotate(random)
	}
}

func (w *world) rotate(random *rand.Rand) {
	if len(w.due) == 0 {
		w.due = random.Perm(len(rotations))
	}
	rotation := rotations[w.due[0]]
	w.due = w.due[1:]
	p := partition{
		w.shards[random.IntN(len(w.shards))].name, rotatedTables[random.IntN(len(rotatedTables))],
		random.IntN(rotatedDays),
	}
	w.T.Log(time.Now().Format(time.StampMilli), rotation.kind, p)
	// Capture sees some of the steps one by one, and others only together.
	w.replacePartition(p, rotation.steps, func() {
		time.Sleep(time.Duration(random.IntN(2)) * upTo(random, time.Second))
	})
	w.writes.add(rotation.kind)
}

func (w *world) replacePartition(p partition, steps []string, between func()) {
	email := fmt.Sprint("witness", len(w.witnessed()))
	fill := w.partitionReplacer(p, email).Replace
	w.noteWitnesses(p, func(old *witness) { old.leaving = true })
	for i, step := range steps {
		if i > 0 {
			between()
		}
		ctx, pool := context.Background(), w.Shards[p.shard].Pool
		assert.NoError(w.T, retry.For(ctx, rig.Timeout, func() (err error) {
			sql := step
			if step == detachConcurrently {
				// One that was interrupted is left pending.
				err = pool.QueryRow(ctx, fill(`SELECT coalesce((
					SELECT CASE WHEN inhdetachpending THEN replace($1, 'CONCURRENTLY', 'FINALIZE') ELSE $1 END
					FROM pg_inherits WHERE inhrelid = '{leaf}'::regclass), 'SELECT')`), step).Scan(&sql)
			}
			if err == nil {
				_, err = pool.Exec(ctx, fill(sql))
			}
			return err
		}))
		w.noteWitnesses(p, func(old *witness) { old.retired = time.Now() })
	}
	w.witnessing.Lock()
	defer w.witnessing.Unlock()
	w.witnesses = append(w.witnesses, witness{partition: p, email: email, added: time.Now()})
}

func (w *world) partitionReplacer(p partition, email string) *strings.Replacer {
	// Rows that are attached pass no fence, so they belong to a tenant that is never moved.
	tenant := movingTenants
	for w.route(fmt.Sprint(tenant)) != p.shard {
		tenant++
	}
	leaf := fmt.Sprintf("tmp_%s_%d", p.table, p.day)
	return strings.NewReplacer(
		"{table}", p.table, "{leaf}", leaf, "{bounds}", fmt.Sprintf("FOR VALUES FROM (%d) TO (%d)", p.day, p.day+1),
		"{attached}", fmt.Sprintf("EXISTS (SELECT FROM pg_inherits WHERE inhrelid = '%s'::regclass)", leaf),
		"{rows}", fmt.Sprintf(`SELECT %d, id, %d, CASE id WHEN 0 THEN '%s' ELSE 'loaded' || id END
			FROM generate_series(0, %d) id ON CONFLICT DO NOTHING`, tenant, p.day, email, rotatedIDs),
	)
}

// watchWitnesses requires that a complete answer shows each rotation that was committed by its time, and that no
// rotation removes a row of another partition.
func (w *world) watchWitnesses(table string) func(context.Context) {
	lookup := w.lookups(table)
	return func(ctx context.Context) {
		var emails []string
		var places []int
		for i, row := range slices.Backward(w.witnessed()) {
			if row.table == table && (row.retired.IsZero() || len(emails) < 30) {
				emails, places = append(emails, row.email), append(places, i)
			}
		}
		results := lookup(ctx, emails)
		witnesses := w.witnessed()
		for i, result := range results {
			row, kind, want := witnesses[places[i]], keptRows, 1
			since := row.added
			if row.leaving {
				since, kind, want = row.retired, retiredRows, 0
			}
			if !result.Complete || since.IsZero() || !since.Before(result.AsOf) {
				continue
			}
			w.checks.add(kind)
			if len(result.Matches) != want {
				w.T.Errorf("a complete lookup as of %v has %d matches for %s of %v, which has had %d since %v",
					result.AsOf, len(result.Matches), row.email, row.partition, want, since.UTC())
				return
			}
		}
	}
}
