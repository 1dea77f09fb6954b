// Package source speaks SQL to the shards. It owns their connection pools, and the schema, publication and
// replication slot that the pipeline keeps on each.
//
// Read shard.go first, then migrations.go for the tables. The other files fall into these groups:
//
//   - What the pipeline keeps on a shard: signal.go, backfills.go, slot.go, publication.go, tracked.go, ownership.go.
//   - Checking and mending that: integrity.go, with intact_publication.go and intact_schema.go, and lapses.go.
//   - Reading the catalogue. A [Survey] (survey.go) matches the configuration with the shard's relations, and gives a
//     [Shape] (shape.go) for each: its keys, its published columns, and any problem that keeps it from being captured.
//   - Reading rows: all of them in scan.go, and by identity in rows.go.
//   - Pausing capture, as for a major upgrade: pause.go and guard.go.
//
// A table is what the configuration and the targets name. A relation is one of its Postgres tables on one shard. There
// is usually one, or one for each tenant's schema. A leaf holds rows: the relation itself, or one of its partitions.
// "The file" is the configuration file, and an entry is a table's or a pattern's part of it.
package source
