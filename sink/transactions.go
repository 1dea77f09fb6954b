package sink

import (
	"slices"

	"github.com/shardstream/shardstream/schema"
)

// A batch ends only where a Kafka batch does, and capture marks the Kafka batches that end inside a transaction. So the
// consumer knows which transactions a target has been given in part.

// bulkChanges is the size from which the batch that finishes a transaction gets as much time as a sweep.
const bulkChanges = 100_000

// Transaction is what one of a shard's transactions has written to one partition.
type Transaction struct {
	Partition int
	Source    string
	Commit    schema.LSN
}

// follow is given the position of each record that is no duplicate, before that becomes the highest. endsBatch is set
// for the last of a Kafka batch, and unfinished if that has schema.HeaderUnfinished.
func (f feed) follow(position schema.Position, endsBatch, unfinished bool) {
	if f.Unfinished != position.Commit || endsBatch && !unfinished {
		f.finish()
	}
	if unfinished {
		f.Unfinished = position.Commit
	}
}

// finish ends the source's unfinished transaction, if it has one.
func (f feed) finish() {
	if f.Unfinished == 0 {
		return
	}
	batch := f.batch
	batch.Finished = append(batch.Finished, Transaction{f.id, f.name, f.Unfinished})
	batch.bulk = batch.bulk || f.Highest.Ordinal >= bulkChanges || f.Truncated == f.Unfinished
	batch.urgent, f.Unfinished = true, 0
}

func (p *partition) appendUnfinished(transactions []Transaction) []Transaction {
	for name, source := range p.Sources {
		if source.Unfinished != 0 {
			transactions = append(transactions, Transaction{p.id, name, source.Unfinished})
		}
	}
	return transactions
}

// sweeps tells whether applying the batch may take as long as a scan of a view.
func (b *Batch) sweeps() bool {
	return b.bulk || slices.ContainsFunc(b.Work, func(work *Work) bool { return len(work.Sweeps) > 0 })
}
