package clickhouse

import (
	"context"
	"fmt"

	"github.com/shardstream/shardstream/sink"
)

// Checkpoints gives each partition's highest revision.
func (t *Target) Checkpoints(ctx context.Context) (checkpoints []sink.Checkpoint, err error) {
	if err := t.requireBookkeeping(ctx); err != nil {
		return nil, err
	}
	if err := t.syncReplica(ctx, checkpointsTable); err != nil {
		return nil, err
	}
	return t.readCheckpoints(ctx, "ledger")
}

// readCheckpoints reads each partition's latest checkpoint. content is the SQL for its JSON, so that a caller who needs
// only the revisions can leave that out.
func (t *Target) readCheckpoints(ctx context.Context, content string) (checkpoints []sink.Checkpoint, err error) {
	var partition, revision int64
	var text string
	query := fmt.Sprintf("SELECT partition, toInt64(revision), %s FROM %s FINAL ORDER BY partition",
		content, t.table(checkpointsTable))
	err = t.each(ctx, query, []any{&partition, &revision, &text}, func() error {
		checkpoints = append(checkpoints,
			sink.Checkpoint{Partition: int(partition), Revision: revision, Ledger: []byte(text)})
		return nil
	})
	return checkpoints, err
}

// writeCheckpoints uses one insert for all partitions, since each insert makes a part that the server must merge.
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
