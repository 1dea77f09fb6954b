//go:build long

package assumptions_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// requireWritableThroughout takes the pipeline through its whole life, and writes after each step. running has the
// identities that the tables should have while they are captured.
func (p *neighbour) requireWritableThroughout(running string, tables ...string) {
	p.T.Helper()
	found := p.identities(tables...)
	expect := func(identities string) {
		p.T.Helper()
		require.Equal(p.T, identities, p.identities(tables...))
		p.requireWritable(tables...)
	}
	p.requireWritable(tables...)
	p.Must("setup")
	expect(running)
	p.Start()
	p.RequireRight()
	p.Must("shard", "pause", "s1")
	expect(found)
	p.Must("shard", "resume", "s1")
	expect(running)
	p.RequireRight()
	require.Equal(p.T, "Removed.\n", p.Try("teardown", "--yes").Output())
	expect(found)
}

func TestAPublicationOfAllTablesLeavesEveryTableWritable(t *testing.T) {
	t.Parallel()
	tables := []string{"plain", "stored", "whole", "indexed"}
	p := newNeighbour(t, latest(t), tables, `
		ALTER TABLE stored ADD twice int GENERATED ALWAYS AS (2 * n) STORED;
		ALTER TABLE whole REPLICA IDENTITY FULL;
		ALTER TABLE indexed ALTER email SET NOT NULL; CREATE UNIQUE INDEX by_email ON indexed (email);
		ALTER TABLE indexed REPLICA IDENTITY USING INDEX by_email`)
	p.shard.AsSuperuser(`CREATE PUBLICATION everything FOR ALL TABLES`)
	// Under key, the other publication's readers would lose the old rows of one, and the email of the other.
	p.capture("whole", "key")
	p.capture("indexed", "key")
	p.requireWritableThroughout("fdff", tables...)
}

func TestPublicationsOfSchemasAndOfPartitionsLeaveEveryTableWritable(t *testing.T) {
	t.Parallel()
	p := newNeighbour(t, latest(t), []string{"filtered", "inserts"}, `
		CREATE SCHEMA other;
		CREATE TABLE generated (LIKE model INCLUDING ALL, twice int GENERATED ALWAYS AS (2 * n) STORED)
			PARTITION BY LIST (tenant);
		CREATE TABLE other.inside PARTITION OF generated FOR VALUES IN (1);
		CREATE TABLE outside PARTITION OF generated DEFAULT; INSERT INTO generated TABLE model;

		CREATE TABLE deep (LIKE model INCLUDING ALL) PARTITION BY RANGE (id);
		CREATE TABLE middle PARTITION OF deep DEFAULT PARTITION BY RANGE (id);
		CREATE TABLE reordered (n int DEFAULT 0, email text, id int NOT NULL, tenant int NOT NULL);
		ALTER TABLE middle ATTACH PARTITION reordered DEFAULT; INSERT INTO deep TABLE model;
		CREATE PUBLICATION halfway FOR TABLE middle (tenant, id) WHERE (id > 0) WITH (publish_via_partition_root);

		ALTER TABLE filtered ALTER n SET NOT NULL; CREATE UNIQUE INDEX wide ON filtered (tenant, id, n);
		ALTER TABLE filtered REPLICA IDENTITY USING INDEX wide;
		CREATE PUBLICATION filters FOR TABLE filtered WHERE (n >= 0);
		CREATE PUBLICATION only_inserts FOR TABLE inserts (email) WITH (publish = 'insert')`)
	p.shard.AsSuperuser(`CREATE PUBLICATION schemas FOR TABLES IN SCHEMA other`)
	p.capture("generated", "full")
	p.capture("deep", "full")
	p.capture("filtered", "key")
	p.requireWritableThroughout("ddif", "other.inside", "reordered", "filtered", "inserts")
}

func TestUpdatesAreMendedAfterWhatOthersDoLater(t *testing.T) {
	t.Parallel()
	tables := []string{"filtered", "widened", "stored"}
	p := newNeighbour(t, latest(t), tables, `
		ALTER TABLE stored ADD twice int GENERATED ALWAYS AS (2 * n) STORED;
		CREATE PUBLICATION lists FOR TABLE widened (tenant, id) WITH (publish = 'insert');
		CREATE TABLE parted (LIKE model INCLUDING ALL) PARTITION BY RANGE (id);
		CREATE TABLE part PARTITION OF parted DEFAULT; INSERT INTO parted TABLE model;
		CREATE UNIQUE INDEX own ON part (id, tenant); ALTER TABLE part REPLICA IDENTITY USING INDEX own`)
	p.capture("filtered", "key")
	p.capture("parted", "key")
	tables = append(tables, "part")
	p.Up()
	require.Equal(t, "dffi", p.identities(tables...))
	// One at a time, so that capture has to notice each.
	for _, step := range []struct{ sql, identities string }{
		{`DROP INDEX own`, "dffd"},
		{`CREATE PUBLICATION filters FOR TABLE filtered WHERE (n >= 0)`, "fffd"},
		{`ALTER PUBLICATION lists SET (publish = 'insert, update, delete')`, "fdfd"},
		{`CREATE PUBLICATION schemas FOR TABLES IN SCHEMA public`, "fddd"},
		{`DROP PUBLICATION filters, lists, schemas`, "dffd"},
	} {
		p.shard.AsSuperuser(step.sql)
		p.awaitIdentities(step.identities, tables...)
		p.requireWritable(tables...)
	}
	p.RequireRight()
	p.Must("teardown", "--yes")
	require.Equal(t, "dddd", p.identities(tables...))
}
