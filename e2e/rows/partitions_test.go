package rows_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

const partitionedItems = `
	CREATE TABLE items (tenant int NOT NULL, id int, email text, note text, PRIMARY KEY (tenant, id))
	PARTITION BY RANGE (id);
	CREATE TABLE items_0 PARTITION OF items FOR VALUES FROM (0) TO (10);
	CREATE TABLE items_1 PARTITION OF items FOR VALUES FROM (10) TO (20);
	CREATE TABLE items_2 PARTITION OF items FOR VALUES FROM (20) TO (30);`

func TestPartitionsComeAndGoWithNoOperatorStep(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, rig.Options{Schema: partitionedItems, Tables: itemsTable, Indexes: itemsIndex}).onEveryTarget()
	p.fill("items", 29)
	p.Up()

	loads := p.backfills(p.s1)
	p.step(p.s1, `CREATE TABLE items_3 PARTITION OF items FOR VALUES FROM (30) TO (40);
		INSERT INTO items VALUES (1, 30, 'new leaf'), (1, 31, 'too')`)
	p.step(p.s1, `UPDATE items SET email = 'changed' WHERE id = 30`, `UPDATE items SET id = 35 WHERE id = 5`,
		`DELETE FROM items WHERE id = 31`)
	require.Equal(t, loads, p.backfills(p.s1), "a partition created in place costs no backfill")

	// The shards take different steps, each with a backfill of its own.
	p.s2.Exec(`CREATE TABLE items_3 PARTITION OF items FOR VALUES FROM (30) TO (40);
		INSERT INTO items VALUES (3, 30, 'a'), (3, 31, 'b'); UPDATE items SET email = 'before FULL' WHERE id = 30;
		DELETE FROM items WHERE id IN (31, 1)`)
	p.step(p.s1, `CREATE TABLE loaded (note text, email text, id int NOT NULL, tenant int NOT NULL);
		INSERT INTO loaded VALUES ('n', 'attached', 40, 1), ('n', 'e', 41, 2)`,
		`ALTER TABLE items ATTACH PARTITION loaded FOR VALUES FROM (40) TO (50)`)
	p.s1.Exec(`UPDATE items SET note = 'in another order' WHERE id = 40`)
	p.step(p.s2, `ALTER TABLE items DETACH PARTITION items_0`, `UPDATE items_0 SET note = 'detached'`)
	p.s2.Exec(`DROP TABLE items_1`)
	p.step(p.s1, `TRUNCATE items_1; INSERT INTO items VALUES (1, 15, 'after')`)
	p.s2.Exec(`ALTER TABLE items_2 SET UNLOGGED; UPDATE items_2 SET note = 'not in the WAL';
		ALTER TABLE items_2 SET LOGGED`)
	p.step(p.s1, `ALTER TABLE items DETACH PARTITION items_2; DELETE FROM items_2 WHERE id = 25;
		ALTER TABLE items ATTACH PARTITION items_2 FOR VALUES FROM (20) TO (30)`)
	p.step(p.s1, `TRUNCATE items; INSERT INTO items VALUES (1, 1, 'alone')`)
}

func TestMigrationThatCaptureMissedIsNotBackfilledOncePerPartition(t *testing.T) {
	t.Parallel()
	const partitions = 20
	schema := partitionedItems
	for i := 3; i < partitions; i++ {
		schema += fmt.Sprintf(`CREATE TABLE items_%d PARTITION OF items FOR VALUES FROM (%d) TO (%d);`,
			i, 10*i, 10*i+10)
	}
	p := newPipeline(t, rig.Options{
		Servers: rig.Shards(1), Schema: schema, Tables: itemsTable,
		Indexes: `{by_email: {table: items, columns: [email]}}`,
	})
	p.fill("items", 10*partitions-1)
	capture, _ := p.upSeparately()
	capture.Stop()
	p.s1.Exec(`UPDATE items SET email = email || '.org'; ALTER TABLE items RENAME note TO remark`)
	p.startCapture()
	p.RequireRight()
	rig.Until(t, "no backfill is open", func() bool { return len(p.Status().Shards[0].Backfills) == 0 })
	require.Less(t, len(p.controls("begin")), partitions/2)
}
