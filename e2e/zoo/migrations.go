package zoo

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// A write that names a table or a column as the shard does not have it now fails, and is not counted.
var migratingShapes = []shape{{
	create: `CREATE TABLE posts (tenant bigint, id int, email text, views int, PRIMARY KEY (tenant, id))` +
		withLargeValue("posts"),
	index:  `posts: {table: posts, columns: [email], include: [views]}`,
	insert: `INSERT INTO posts VALUES ({tenant}, {id}, {email}, {n}) ON CONFLICT DO NOTHING`,
	writes: []write{
		{"renamed column updated", `UPDATE posts SET email = {email}, views = {n}` + tenantsRow},
		{"renamed column updated", `UPDATE posts SET address = {email}` + tenantsRow},
		{"row with a renamed column deleted", `DELETE FROM posts` + tenantsRow},
	},
	migrations: []string{`ALTER TABLE posts RENAME email TO address`, `ALTER TABLE posts RENAME views TO reads`},
}, {
	create: `CREATE TABLE tags (tenant bigint, id int, slug text NOT NULL, email text, PRIMARY KEY (tenant, id))` +
		withLargeValue("tags"),
	index:  `tags: {table: tags, columns: [email]}`,
	insert: `INSERT INTO tags VALUES ({tenant}, {id}, 'tag-{id}', {email}) ON CONFLICT DO NOTHING`,
	writes: []write{
		{"row with a replaced key updated", `UPDATE tags SET email = {email}` + tenantsRow},
		{"row with a replaced key deleted", `DELETE FROM tags` + tenantsRow},
	},
	migrations: []string{`ALTER TABLE tags DROP CONSTRAINT tags_pkey, ADD PRIMARY KEY (tenant, slug)`},
}, {
	create: `CREATE TABLE labels (id int PRIMARY KEY, tenant bigint NOT NULL, email text)`,
	index:  `labels: {table: labels, columns: [email]}`,
	insert: `INSERT INTO labels VALUES ({id}, {tenant}, {email}) ON CONFLICT (id) DO UPDATE
		SET tenant = excluded.tenant`,
	writes: []write{{"row loses a key that was NOT NULL", `UPDATE labels SET tenant = NULL WHERE id = {id}`}},
	migrations: []string{
		`ALTER TABLE labels ALTER tenant DROP NOT NULL; UPDATE labels SET tenant = NULL WHERE id % 3 = 0`,
	},
	blocksMoves: true,
}, {
	// The file names it, so it keeps that name in the targets.
	create: `CREATE TABLE letters (tenant bigint, id int, email text, PRIMARY KEY (tenant, id))`,
	entry:  `letters: {shard_key: tenant, replica_identity: key}`,
	index:  `letters: {table: letters, columns: [email]}`,
	insert: `INSERT INTO letters VALUES ({tenant}, {id}, {email}) ON CONFLICT DO NOTHING`,
	writes: []write{
		{
			"row of a renamed table inserted",
			`INSERT INTO messages VALUES ({tenant}, {id}, {email}) ON CONFLICT DO NOTHING`,
		},
		{"row of a renamed table deleted", `DELETE FROM messages` + tenantsRow},
	},
	migrations:  []string{`ALTER TABLE letters RENAME TO messages`},
	blocksMoves: true,
}, {
	// Only a pattern matches it, so the rename drops one table and adds another.
	create: `CREATE TABLE drafts (id int PRIMARY KEY, words int)`,
	insert: `INSERT INTO drafts VALUES ({id}, {n}) ON CONFLICT DO NOTHING`,
	writes: []write{
		{"row of a new local table updated", `UPDATE sketches SET words = {n} WHERE id = {id}`},
	},
	migrations: []string{`ALTER TABLE drafts RENAME TO sketches`},
}, {
	create:     `CREATE TABLE coupons (tenant bigint, id int, PRIMARY KEY (tenant, id))`,
	entry:      `coupons: {shard_key: tenant}`,
	insert:     `INSERT INTO coupons VALUES ({tenant}, {id}) ON CONFLICT DO NOTHING`,
	migrations: []string{`DROP TABLE coupons`},
}, {
	// Its first rows are written before capture can know of it.
	writes: []write{
		{"row of a new table inserted", `INSERT INTO reviews VALUES ({id}, {tenant}, {n}) ON CONFLICT DO NOTHING`},
		{"row of a new table deleted", `DELETE FROM reviews WHERE id = {id}`},
	},
	migrations: []string{`
		CREATE TABLE reviews (id int PRIMARY KEY, tenant bigint, stars int);
		INSERT INTO reviews SELECT n, NULL, n FROM generate_series(8, 14) n`,
	},
	blocksMoves: true,
}}

// Migrate applies the next migration to one shard, so shards differ until it gives false: none was left.
// With Moves, no shard gets more than one ahead. It is not for concurrent use.
func (z *Zoo) Migrate(random *rand.Rand) bool {
	behind := slices.DeleteFunc(slices.Clone(z.shards), func(name string) bool {
		return z.migrated[name] == len(z.migrations)
	})
	if len(behind) == 0 {
		return false
	}
	shard := behind[random.IntN(len(behind))]
	for _, other := range behind {
		if z.Moves && z.migrated[other] < z.migrated[shard] {
			shard = other
		}
	}
	version := z.migrated[shard]
	// An attempt whose answer was lost may have committed.
	z.execUntilCommitted(shard, fmt.Sprintf(`DO $$ BEGIN
		INSERT INTO schema_migrations VALUES (%d) ON CONFLICT DO NOTHING;
		IF FOUND THEN %s; END IF; END $$`, version, z.migrations[version]))
	z.migrated[shard]++
	z.Count("migration of one shard")
	return true
}

// orderMigrations interleaves the shapes' migrations at random, and keeps each shape's in order.
func orderMigrations(shapes []shape, random *rand.Rand) (all []string) {
	for _, s := range shapes {
		from := 0
		for _, migration := range s.migrations {
			at := from + random.IntN(len(all)-from+1)
			all, from = slices.Insert(all, at, migration), at+1
		}
	}
	return all
}
