// Package sink reads a pipeline's changes from Kafka and gives them to a store, in order and with no duplicates.
// The built-in targets run on it, and [Subscribe] runs a program of your own on the same loop.
//
// # Subscribing
//
// Write a [Handler], which has two methods, and name the tables and tenants that it should get:
//
//	subscription, err := sink.Subscribe("shardstream.yaml",
//		sink.Filter{Name: "mover", Tables: []string{"orders"}, Keys: []string{"4920"}}, handler)
//	...
//	defer subscription.Close()
//	err = subscription.Backfill(ctx) // asks the shards for the rows that exist already
//	go subscription.Run(ctx)         // calls handler.Apply until an error
//	err = subscription.Barrier(ctx)  // the handler now has all that was committed before this call
//
// The file is the pipeline's own. Only its variables for Kafka and the shards have to be set.
//
// # Applying a batch
//
// A [Batch] has a [Work] for each table, and a [Checkpoint] for each Kafka partition that it has read from.
//
//  1. Apply the work's [Change] values in order. Store each row with its Source, Partition, Key and Version.
//  2. Apply its [Sweep] values, which select rows by those four. A sweep removes what a TRUNCATE deleted,
//     or what a backfill no longer found on the shard.
//  3. Store the checkpoints, and give them back when Checkpoints is called after a restart.
//
// Do all three in one transaction, and each change arrives exactly once. If the stream has a gap, as after
// a failover that lost commits, the subscription asks for a backfill by itself.
//
// # Inside the pipeline
//
// A subscriber needs nothing else from this package. [Target] and [Consumer] are the same loop as the built-in
// targets use it, and package managed has the rest of what they share. To read the loop, start at session.go.
package sink
