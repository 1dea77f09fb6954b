// Package gsi has no code. Its folder holds the global secondary indexes, which tell an application on which shard
// a row is when it knows a key other than the shard key.
//
// A change comes from Kafka into an index through package store, and leaves it through package lookup:
//
//	store    The target that writes index entries to Postgres, and all the SQL that runs on those databases.
//	lookup   Lookups: choosing the store, waiting for tokens, reading rows back from shards, and scatter-gather.
//	claims   Reservations of the keys of a unique index. It builds on lookup.
//	api      The HTTP server in front of lookup and claims.
//	client   The Go client for applications, with a router to the shards. It is the only public API here.
//
// Two packages are shared by the others:
//
//	internal/index     An index's definition, and the stored form of its keys and entries. It does no I/O.
//	internal/traffic   Ways for many concurrent requests to share a few queries.
package gsi
