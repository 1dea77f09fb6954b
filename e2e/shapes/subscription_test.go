package shapes_test

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestASubscriptionsBarrierCoversNewTablesAndThoseThatCannotBeCaptured(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(1), Stores: 1, Indexes: `{named: {table: named, columns: [id]}}`,
		Schema: `
			CREATE TABLE named (id int PRIMARY KEY); CREATE TABLE keyless (id int NOT NULL);
			CREATE SCHEMA t1; CREATE TABLE t1.users (id int PRIMARY KEY);
			CREATE SCHEMA t2; CREATE TABLE t2.users (id int PRIMARY KEY);
			INSERT INTO keyless VALUES (1)`,
		Tables: `{"*": {local: true}, named: {local: true}, users: {schemas: "t*"}}`,
	})
	r.Up()
	shard, subscriber := r.Shards["s1"], r.Subscribe("quiet")
	subscriber.RequireRight()

	for _, table := range []struct{ name, key string }{{"named", "named_pkey"}, {"t2.users", "users_pkey"}} {
		shard.Exec(`ALTER TABLE ` + table.name + ` DROP CONSTRAINT ` + table.key)
		shard.Exec(`INSERT INTO ` + table.name + ` VALUES (1)`)
		rig.Until(t, "the barrier names "+table.name, func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			err := subscriber.Barrier(ctx)
			require.Error(t, err)
			return strings.Contains(err.Error(), table.name+" on shard s1: it has no primary key")
		})
		shard.Exec(`ALTER TABLE ` + table.name + ` ADD PRIMARY KEY (id)`)
		subscriber.RequireRight()
	}
	shard.Exec(`ALTER TABLE keyless ADD PRIMARY KEY (id)`)
	subscriber.RequireRight()
	// The WAL has nothing of these for capture to go by.
	shard.Exec(`CREATE TABLE added (id int PRIMARY KEY); INSERT INTO added VALUES (1)`)
	subscriber.RequireRight()
	shard.Exec(`CREATE SCHEMA t3; CREATE TABLE t3.users (id int PRIMARY KEY); INSERT INTO t3.users VALUES (1)`)
	subscriber.RequireRight()
	backfills := rig.Value[int](shard, `SELECT max(id) FROM shardstream_`+r.Name+`.backfills`)
	require.Less(t, backfills, 40, "a table that cannot be captured is not asked for again and again")
}

func TestASubscriberNeedsOnlyTheManualsGrants(t *testing.T) {
	t.Parallel()
	// The owner of another database is a role with no rights in the shard's.
	stranger := rig.NewDatabase(t, nil)
	r := rig.New(t, rig.Options{
		Servers: rig.Shards(1), Stores: 1, Indexes: `{named: {table: named, columns: [id]}}`,
		Schema: `CREATE TABLE named (id int PRIMARY KEY); INSERT INTO named VALUES (1)`,
		Tables: `{"*": {local: true}}`,
	})
	r.Up()
	shard := r.Shards["s1"]
	manual, err := os.ReadFile("../../docs/deployment.md")
	require.NoError(t, err)
	names := strings.NewReplacer("shardstream_shop", "shardstream_"+r.Name, "subscriber", stranger.Role)
	for _, grant := range regexp.MustCompile(`GRANT .* TO subscriber;`).FindAllString(string(manual), -1) {
		shard.Exec(names.Replace(grant))
	}

	url := shard.Server.URLFor(stranger.Role, stranger.Password, shard.Name)
	subscriber := r.SubscribeWith(r.ConfigWith("shards.s1.url", url), "stranger")
	require.NoError(t, subscriber.Backfill(t.Context()))
	subscriber.RequireRight()
	shard.Exec(`CREATE TABLE added (id int PRIMARY KEY); INSERT INTO added VALUES (1)`)
	subscriber.RequireRight()
	// A rewrite leaves a gap, after which the subscription asks for a backfill by itself.
	shard.Exec(`ALTER TABLE named ADD n int DEFAULT random() * 1000`)
	subscriber.RequireRight()
}
