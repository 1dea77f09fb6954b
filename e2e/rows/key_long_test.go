//go:build long

package rows_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/schema/placement"
)

func TestTheReplicaIdentityChangesEitherWayUnderWrites(t *testing.T) {
	p := newKeyPipelineOf(t, strings.ReplaceAll(keyTables, "identity: key", "identity: full"))
	backfills := `SELECT count(*) FROM shardstream_` + p.Name + `.backfills`
	p.requireRight()
	loads, stop := rig.Value[int](p.shard, backfills), p.countHits()
	for _, identity := range []string{"key", "full", "key"} {
		// The process that runs has the old file for a while, and the next one starts with a backlog.
		p.Set("tables.docs.replica_identity", "%s", identity)
		p.Must("setup")
		p.shard.Exec(`UPDATE docs SET email = email || 'a' WHERE id = 1`)
		p.Wait()
		p.process.Stop()
		p.shard.Exec(`UPDATE docs SET email = email || 'b' WHERE id = 1`)
		p.process = p.Start()
		rig.Until(t, "the table has the identity", func() bool {
			const isFull = `SELECT relreplident = 'f' FROM pg_class WHERE oid = 'docs'::regclass`
			return rig.Value[bool](p.shard, isFull) == (identity == "full")
		})
		p.Wait()
		require.Equal(t, loads, rig.Value[int](p.shard, backfills), identity)
	}
	stop()
	p.requireRight()
}

func TestAnIndexThatHoldsALargeValueKeepsARowWhoseKeyChanges(t *testing.T) {
	p := newKeyPipeline(t)
	unlock := p.lockAfter(`UPDATE notes SET id = 102 WHERE id = 2`, "notes")
	rig.Until(t, "the index has met the change", func() bool {
		answer := p.process.Lookup("notes", "2@example.com", "allow_incomplete=true")
		require.Len(t, answer.Matches, 1, answer.Body)
		return !answer.Complete
	})
	unlock()
	p.requireRight()
}

func TestRowsThatWaitToBeReadFollowDDLAndAPause(t *testing.T) {
	p := newKeyPipeline(t)
	for _, ddl := range []string{
		`ALTER TABLE docs ADD extra int DEFAULT 7`, `ALTER TABLE docs RENAME body TO content`,
		`ALTER TABLE docs DROP scan`, `ALTER TABLE docs ALTER id TYPE bigint`, `TRUNCATE notes`,
	} {
		p.lockAfter(`UPDATE docs SET hits = hits + 1; UPDATE notes SET hits = hits + 1; `+ddl, "docs")()
		p.requireRight()
	}
	p.shard.Exec(`UPDATE docs SET hits = hits + 1`)
	p.Must("shard", "pause", "s1")
	p.Must("shard", "resume", "s1")
	p.requireRight()
}

func TestABulkUpdateBesideLargeValuesNeedsNoBackfill(t *testing.T) {
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(1), Stores: 1, Schema: keySchema, Tables: keyTables, Indexes: keyIndexes,
	})
	r.WithAnalytics(nil, `{docs: {}}`)
	shard, rows := r.Shards["s1"], rig.Scale(50_000, 1_000_000)
	shard.Exec(fmt.Sprintf(`INSERT INTO docs SELECT n %% 100, n, n || '@example.com', n, 0, large(n)
		FROM generate_series(1, %d) n`, rows))
	process := r.Up()
	loaded, prober := process.Metric(backfilledRows), process.Probe("docs")
	shard.Exec(`UPDATE docs SET hits = 1`)
	r.Wait()
	prober.RequireAllOK()
	require.Equal(t, loaded, process.Metric(backfilledRows))
	require.EqualValues(t, rows, process.Metric(completedRows))
	r.Must("verify")
}

// Rows swap unique values, and a new row takes one that a partial change has just given up.
func TestTablesOnKeyMoveAndAreReplicatedUnderWrites(t *testing.T) {
	r := rig.New(t, rig.Options{Schema: keySchema, Indexes: `{docs: {table: docs, columns: [email]}}`, Tables: `{
  docs: {shard_key: tenant, replica_identity: key},
  notes: {reference: s1, replicate: true, replica_identity: key}}`})
	r.Set("placement", "{ring: {}}")
	r.WithAnalytics(nil, `{docs: {order_by: [slug]}}`)
	home, _ := r.Config().Placer().Owner("0")
	away := map[string]string{"s1": "s2", "s2": "s1"}[home]
	for _, shard := range r.Shards {
		shard.AllowReplica()
	}
	r.Shards[home].Exec(fmt.Sprintf(fillLarge, "docs", 80) + ` WHERE n % 2 = 0`)
	r.Shards["s1"].Exec(fmt.Sprintf(fillLarge, "notes", 80) + ` WHERE n % 2 = 0`)
	r.Up()
	writes := []string{
		`UPDATE %[1]s SET hits = hits + 1 WHERE id = %[2]d`,
		`UPDATE %[1]s SET body = large(hits) WHERE id = %[2]d`,
		`UPDATE %[1]s SET slug = -slug WHERE id IN (2, 4); UPDATE %[1]s SET slug = 6 + slug WHERE id IN (2, 4)`,
		`DELETE FROM %[1]s WHERE id = 1; UPDATE %[1]s SET slug = -slug WHERE id = %[2]d;
			INSERT INTO %[1]s SELECT 0, 1, 'taker', -slug FROM %[1]s WHERE id = %[2]d`,
		`UPDATE %[1]s SET id = -id WHERE abs(id) = %[2]d`,
	}
	var owner atomic.Value
	owner.Store(home)
	stop := keepWriting(t, func() {
		write, id := writes[rand.IntN(len(writes))], 6+2*rand.IntN(30)
		fill := func(table string) string { return fmt.Sprintf(write+" -- %[2]d", table, id) }
		_, err := r.Shards[owner.Load().(string)].Pool.Exec(context.Background(), fill("docs"))
		if refusal, refused := placement.AsNotOwner(err); refused {
			owner.Store(refusal.Owner)
		} else if err != nil {
			t.Error(err)
		}
		if _, err := r.Shards["s1"].Pool.Exec(context.Background(), fill("notes")); err != nil {
			t.Error(err)
		}
	})
	r.Must("reshard", "start", "--key", "0", "--to", away, "--leave", "files")
	for _, action := range []string{"switch-writes", "rollback", "switch-writes"} {
		r.Must("reshard", action, "--budget", "5s", "--timeout", rig.Timeout.String())
		r.Wait()
	}
	stop()
	r.Wait()
	const all = `SELECT md5(t::text) FROM %s t ORDER BY id`
	for _, table := range []string{"docs", "notes"} {
		rig.Until(t, "the copies of "+table+" are equal", func() bool {
			query := fmt.Sprintf(all, table)
			return fmt.Sprint(rig.Column[string](r.Shards["s1"], query)) ==
				fmt.Sprint(rig.Column[string](r.Shards["s2"], query))
		})
	}
	r.Must("reshard", "finish", "--grace", "0s")
	require.Equal(t, 40, rig.Value[int](r.Shards[away], `SELECT count(*)::int FROM docs WHERE length(scan) = 3200`))
	require.Equal(t, []bool{false, false}, rig.Column[bool](r.Shards[away],
		`SELECT relreplident = 'f' FROM pg_class WHERE oid IN ('docs'::regclass, 'notes'::regclass)`))
	r.Wait()
	r.RequireRight()
}
