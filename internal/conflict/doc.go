// Package conflict finds the rows that shards disagree about: one identity on two shards, a row on a shard that the
// placement does not give it to, and copies of a reference table that differ.
//
// It also keeps one shard's deletes from removing another's rows. Targets keep the last record of each identity,
// whichever shard it came from. So if s1 deletes a row that s2 also has, s2 must publish its row again.
//
// Read worker.go first. Capture gives each published row to [Notes] (notes.go), which stores the identities in a queue
// on the shard (queue.go). The shard's [Worker] takes entries from the queue (entries.go) and looks the identities up
// on the other shards, its peers (round.go), in queries that a process's workers share (shared.go). It then stores a
// [Finding] (stored.go), or has the peer backfill the rows (republish.go). When there are too many writes to note, it
// scans the table instead (scan.go).
//
// [Fleet.Check] compares shards once, with no capture running.
package conflict
