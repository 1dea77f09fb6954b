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
//	...
//	err = subscription.Run(ctx) // calls handler.Apply until the context ends or there is an error
//
// To learn when the handler has caught up, call [Subscription.Barrier] while Run runs in another goroutine, as the
// example of [Subscribe] does.
//
// The file is the pipeline's own. Of the environment variables in it, only those for Kafka and the shards have to be
// set. The Kafka login reads the pipeline's topics, and joins no group. The shard login writes to the pipeline's own
// schema, to queue backfills and heartbeats.
//
// # Applying a batch
//
// A [Batch] has a [Work] for each table, and a [Checkpoint] for each Kafka partition that it has read from.
//
//  1. Apply the work's [Change] values in order. Key each row by its table and its identity, not by Change.Key, which
//     all rows of a tenant share. Store the change's Source, Partition, Key and Version with the row.
//  2. Apply its [Sweep] values, which select rows by those four. A sweep removes what a TRUNCATE deleted,
//     or what a backfill no longer found on the shard. With [Filter.SweepsRegions], test its Regions too.
//  3. Store the checkpoints, and give them back when Checkpoints is called after a restart.
//
// Step 1 looks like this, and the example of [Subscribe] has a complete handler:
//
//	identity := c.Table.AppendIdentity(nil, c.Row())
//	if c.Op == schema.Delete {
//		remove(identity)
//	} else if i := c.Table.Index("email"); i >= 0 {
//		store(identity, c.Table.Columns[i].Type.Text(c.After[i]), c.Source, c.Partition, c.Key, c.Version)
//	}
//
// Do all three steps in one transaction, and each change arrives exactly once. If the stream has a gap, as after
// a failover that lost commits, the subscription asks for a backfill by itself.
//
// # Inside the pipeline
//
// A subscriber needs nothing else from this package. [Target] and [Consumer] are the same loop as the built-in
// targets use it, and package managed has the rest of what they share. To read the loop, start at session.go.
package sink
