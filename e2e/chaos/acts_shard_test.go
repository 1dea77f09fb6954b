//go:build long

package chaos_test

import (
	"fmt"
	"slices"
)

const (
	alterPublication = "ALTER PUBLICATION {publication} "
	publishAll       = alterPublication + "SET (publish = 'insert, update, delete, truncate')"
	// republish is followed by a row filter, a column list or nothing.
	republish = alterPublication + "DROP TABLE {plain}; " + alterPublication + "ADD TABLE {plain} "
)

var publicationActs = slices.Concat(
	lastingOrUndone("publication: publish only inserts", alterPublication+"SET (publish = 'insert')", publishAll),
	lastingOrUndone("publication: publish no inserts", alterPublication+"SET (publish = 'update, delete')", publishAll),
	lastingOrUndone("publication: publish through the root",
		alterPublication+"SET (publish_via_partition_root = true)",
		alterPublication+"SET (publish_via_partition_root = false)"),
	lastingOrUndone("publication: add a row filter", republish+"WHERE (tenant <> {tenant})", republish),
	lastingOrUndone("publication: add a column list", republish+"(tenant, id, n)", republish),
	lastingOrUndone("publication: drop a table from it",
		alterPublication+"DROP TABLE {table}", alterPublication+"ADD TABLE {table}"),
	lastingOrUndone("publication: drop it", "DROP PUBLICATION {publication}", `CREATE PUBLICATION {publication}
		FOR TABLE {publication}.signals, arrivals, accounts, relics, gadgets, events`),
	[]act{onShard("publication: set its tables to one", alterPublication+"SET TABLE {plain}", "{writes}")},
)

const (
	fullIdentity = "ALTER TABLE {plain} REPLICA IDENTITY FULL"
	// withKeyIndex runs a statement in which %s is the index of the plain table's primary key.
	withKeyIndex = `DO $key$ BEGIN EXECUTE format('%s',
		(SELECT indexrelid::regclass FROM pg_index WHERE indrelid = '{plain}'::regclass AND indisprimary)); END $key$`
	// The copy differs from the table, so the targets are right only if they follow the name.
	swap = `LOCK {plain}; CREATE TABLE copy_{id} (LIKE {plain} INCLUDING ALL); INSERT INTO copy_{id} TABLE {plain};
		UPDATE copy_{id} SET n = n + 1 WHERE id % 3 = 0;
		ALTER TABLE {plain} RENAME TO old_{id}; ALTER TABLE copy_{id} RENAME TO {plain}`
	// reload empties a table by %s. The large notes make the rows come back in a later Kafka batch.
	reload = `LOCK {table}; CREATE TEMP TABLE kept AS TABLE {table}; %s {table};
		INSERT INTO gadgets (tenant, id, email, note)
		SELECT {tenant}, -id, 'filler', repeat(md5(id::text), 10000) FROM generate_series(1, 8) id;
		DELETE FROM gadgets WHERE id < 0; INSERT INTO {table} TABLE kept`
)

var tableActs = slices.Concat(
	lastingOrUndone("replica identity: default", "ALTER TABLE {plain} REPLICA IDENTITY DEFAULT", fullIdentity),
	lastingOrUndone("replica identity: nothing", "ALTER TABLE {plain} REPLICA IDENTITY NOTHING", fullIdentity),
	[]act{
		onShard("replica identity: an index",
			fmt.Sprintf(withKeyIndex, "ALTER TABLE {plain} REPLICA IDENTITY USING INDEX %s"), "{writes}"),
		onShard("swap: by renames, and keep the old table", swap, "{writes}"),
		onShard("swap: by renames, and drop the old table", swap+"; DROP TABLE old_{id}; {writes}"),
		onShard("reload: delete and insert every row", fmt.Sprintf(reload, "DELETE FROM"), "{writes}"),
		onShard("reload: truncate and insert every row", fmt.Sprintf(reload, "TRUNCATE"), "{writes}"),
		onShard("rewrite: VACUUM FULL", "VACUUM FULL {table}", "{writes}"),
		onShard("rewrite: CLUSTER", fmt.Sprintf(withKeyIndex, "CLUSTER {plain} USING %s"), "{writes}"),
		{"rewrite: VACUUM FULL of a shard, with its catalogue", onShards, func(t *turn) {
			t.execAs(superuserOf(t.shard.Database), "VACUUM FULL")
			t.commit("{writes}")
		}},
		rotation("partitions: create one and drop one", createPartition, "DROP TABLE events_%d"),
		rotation("partitions: create one and truncate one", createPartition, "TRUNCATE events_%d"),
		rotation("partitions: attach one and detach one", attachPartition,
			"ALTER TABLE events DETACH PARTITION events_%d"),
		rotation("partitions: attach one and detach one concurrently", attachPartition,
			"ALTER TABLE events DETACH PARTITION events_%d CONCURRENTLY"),
	},
)

// rotation adds the next partition of events, and retires the oldest with a statement in which %d is its first day.
func rotation(name string, add func(t *turn, day int64), retire string) act {
	return act{name, onShards, func(t *turn) {
		oldest := t.oldestDay[t.shard.name].Load()
		add(t, oldest+daysKept)
		t.oldestDay[t.shard.name].Add(daysInPartition)
		t.commit(fmt.Sprintf(retire, oldest), "{writes}")
	}}
}

func createPartition(t *turn, day int64) { t.commit(partitionSQL(day)) }

// attachPartition brings a row that was never streamed.
func attachPartition(t *turn, day int64) {
	row, _ := t.newRow("events", t.tenant)
	row.day = day
	table := fmt.Sprint("events_", day)
	t.commit("CREATE TABLE "+table+" (LIKE events INCLUDING DEFAULTS); "+row.insertInto(table),
		fmt.Sprintf("ALTER TABLE events ATTACH PARTITION %s FOR VALUES FROM (%d) TO (%d)",
			table, day, day+daysInPartition))
	t.promise(row)
}

// renameLabel renames the first or the last label of mood, which is also inside the type dimensions.
func renameLabel(which string) string {
	return `DO $$ BEGIN EXECUTE format('ALTER TYPE mood RENAME VALUE %L TO %L',
		enum_` + which + `(NULL::mood), 'renamed{id}'); END $$`
}

var typeActs = []act{
	onShard("types: rename an enum's label", renameLabel("first"), "{writes}"),
	onShard("types: add a label, use it and rename it", "ALTER TYPE mood ADD VALUE 'added{id}'",
		"UPDATE gadgets SET mood = 'added{id}', size.mood = 'added{id}' WHERE id = 1", renameLabel("last")),
	onShard("types: add an attribute to a composite", "ALTER TYPE dimensions ADD ATTRIBUTE extra{id} int", "{writes}"),
	onShard("types: add an attribute, use it and drop it", "ALTER TYPE dimensions ADD ATTRIBUTE extra{id} int",
		"UPDATE gadgets SET size.extra{id} = 7 WHERE id = 1", "ALTER TYPE dimensions DROP ATTRIBUTE extra{id}"),
	onShard("types: replace a domain", `{writes}; ALTER TABLE gadgets ALTER stock TYPE int; DROP DOMAIN quantity`,
		`CREATE DOMAIN quantity AS int CHECK (VALUE >= 0); ALTER TABLE gadgets ALTER stock TYPE quantity`),
	onShard("types: retype a column, with new values",
		"ALTER TABLE {plain} ALTER n TYPE bigint USING n + 1", "{writes}"),
	onShard("types: rewrite a column's values, and keep its type", `DO $$ BEGIN
		EXECUTE format('ALTER TABLE {table} ALTER n TYPE %s USING n + 1', pg_typeof((NULL::{table}).n)); END $$`,
		"{writes}"),
	onShard("types: widen an indexed column",
		"ALTER TABLE {table} ALTER email TYPE varchar(200)", "{writes}", "ALTER TABLE {table} ALTER email TYPE text"),
}
