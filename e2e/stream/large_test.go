package stream_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

// randomMiB is text that no compression shrinks much, in SQL. It takes the size as $1.
const randomMiB = `repeat((SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 32768)), $1)`

func newLargePipeline(t *testing.T) *pipeline {
	return newPipeline(t, rig.Options{
		Schema: schemaSQL + `; ALTER TABLE users ALTER body SET STORAGE EXTERNAL`, Tables: tables, Indexes: indexes,
	})
}

func TestLargeRowsArriveIntactBetweenSmallOnes(t *testing.T) {
	t.Parallel()
	p := newLargePipeline(t)
	p.Set("gsi.indexes.bodies", `{table: users, columns: [body], include: ["n"]}`)
	p.upSeparately()
	// A long key is stored as its hash, which shows that every byte has arrived.
	requireIntact := func() {
		t.Helper()
		p.Wait()
		p.RequireSameLines("bodies",
			rig.Column[string](p.shard, `
				SELECT format('s1 \#%s {"id": "%s"} {"n": "%s"}',
					encode(sha256(convert_to(body, 'UTF8')), 'hex'), id, n)
				FROM users WHERE body IS NOT NULL`),
			p.IndexEntries("bodies"))
	}
	sizes := rig.Scale([]int{3, 6}, []int{3, 40, 255})
	for i, size := range sizes {
		p.shard.Exec(insert("users", 100*i+1, 100*i+20))
		p.shard.Exec(`INSERT INTO users VALUES (1, $2, 'large', 0, `+randomMiB+`)`, size, -size)
	}
	p.shard.Exec(insert("users", 1001, 1020))
	requireIntact()
	p.shard.Exec(`UPDATE users SET n = 1`)
	requireIntact()
	p.shard.Exec(`UPDATE users SET body = 'x' || body WHERE id < 0`)
	requireIntact()
	require.Len(t, p.IndexEntries("users"), 21*len(sizes)+20)
}

func TestARowPastTheLimitStopsItsShardAndNamesTableKeyAndColumn(t *testing.T) {
	t.Parallel()
	// At the quick size the row passes the limit on a shard key, which is far lower, and another shard key mends it.
	// At full size it passes the limit on a row, and exclude mends it.
	before, after := rig.Scale(`{shard_key: body}`, `{shard_key: tenant}`), `{shard_key: tenant, exclude: [body]}`
	p := newLargePipeline(t)
	p.shard.Exec(`ALTER TABLE users ALTER body SET NOT NULL, ALTER body SET DEFAULT ''`)
	p.Set("tables.users", "%s", before)
	api := p.Up()
	p.shard.Exec(insert("users", 1, 1))
	p.shard.Exec(`INSERT INTO users VALUES (7, 4242, 'large', 0, `+randomMiB+`)`, rig.Scale(1, 257))
	p.shard.Exec(insert("users", 2, 2))

	var problems []string
	rig.Until(t, "status shows the stop", func() bool {
		problems = p.Status().Shards[0].Problems
		return len(problems) > 0
	})
	require.Regexp(t, rig.Scale(`table users, key \w+: column "body" .* 64 KiB .* shard_key`,
		`table users, key 7:4242: column "body" .* 256 MiB.* exclude`), problems[0])
	rig.Until(t, "the row before it is indexed", func() bool { return len(api.Lookup("users", "u1").Matches) == 1 })
	require.Empty(t, api.Lookup("users", "u2").Matches)

	p.Set("tables.users", "%s", after)
	p.Must("setup")
	p.Wait()
	require.Len(t, p.IndexEntries("users"), 3)
}
