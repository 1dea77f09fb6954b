package clickhouse

import (
	"context"

	"github.com/shardstream/shardstream/sink"
)

// Checkpoints gives each partition's highest revision.
func (t *Target) Checkpoints(ctx context.Context) (checkpoints []sink.Checkpoint, err error) {
	if err := t.catchUp(ctx, checkpointsTable); err != nil {
		return nil, err
	}
	var partition, revision int64
	var ledger string
	query := "SELECT partition, toInt64(revision), ledger FROM " + t.table(checkpointsTable) + " FINAL ORDER BY partition"
	err = t.each(ctx, query, []any{&partition, &revision, &ledger}, func() error {
		checkpoints = append(checkpoints, sink.Checkpoint{Partition: int(partition), Revision: revision, Ledger: []byte(ledger)})
		return nil
	})
	return checkpoints, err
}

// checkRevisions stops a writer that has been overtaken. One that slips through does no harm: its versions are older.
func (t *Target) checkRevisions(ctx context.Context, checkpoints []sink.Checkpoint) error {
	if len(checkpoints) == 0 {
		return nil
	}
	var partition, revision int64
	query := "SELECT partition, toInt64(max(revision)) FROM " + t.table(checkpointsTable) + " GROUP BY partition"
	return t.each(ctx, query, []any{&partition, &revision}, func() error {
		for _, checkpoint := range checkpoints {
			if int64(checkpoint.Partition) == partition && checkpoint.Revision <= revision {
				return sink.ErrFenced
			}
		}
		return nil
	})
}

// writeCheckpoints makes one part, whatever the number of partitions.
func (t *Target) writeCheckpoints(ctx context.Context, checkpoints []sink.Checkpoint) error {
	if len(checkpoints) == 0 {
		return nil
	}
	partitions, revisions, ledgers := int64Vector(), int64Vector(), stringVector()
	for _, checkpoint := range checkpoints {
		partitions.addInt(int64(checkpoint.Partition))
		revisions.addInt(checkpoint.Revision)
		addString(ledgers, checkpoint.Ledger)
	}
	return t.insert(ctx, "INSERT INTO "+t.table(checkpointsTable)+" (partition, revision, ledger) SELECT * FROM batch",
		external("batch", partitions, revisions, ledgers))
}
