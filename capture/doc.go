// Package capture carries one shard to Kafka: its changes from the WAL, and its existing rows by backfill.
//
// A [Reader] runs one session after another. A session is one connection to the shard's replication slot. Any error
// ends the session, and the next one resumes from the slot, so records can be published twice. Each record therefore
// has a position that depends only on the WAL, and consumers drop those that they have seen.
//
// A Reader first waits for its turn among the processes (turn.go). Read session.go next. It starts
// these goroutines:
//
//   - The stream (stream.go, changes.go) decodes the WAL into records. It is the only one that publishes.
//   - The producer (producer.go) stores the records in Kafka, in order.
//   - The heartbeat (heartbeat.go) checks the catalogue for DDL (catalogue.go) and advances the slot.
//   - The backfill queue (queue.go, backfill.go) reads existing rows. It publishes them through the stream, at a
//     marker that it writes to the WAL (markers.go). The same queue reads single rows again by key (reread.go).
//   - The completion worker (completion.go) reads the large values that updates omit without REPLICA IDENTITY FULL.
//   - The conflict worker (conflicts.go) looks for this shard's rows on the other shards.
//
// Three terms recur. An era (era.go) is a stretch of the shard's history within which positions can be compared.
// A gap (gaps.go) is a record that tells targets that some of their rows or columns may be wrong until a backfill.
// A sweep ends a backfill, and has targets delete the rows that were not published since it began.
package capture
