package elastic

import (
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/sink"
)

// storedCheckpoint is a document of the state index. Its revision is also the document's external version, so the
// server itself rejects the checkpoint of a writer that has been fenced.
type storedCheckpoint struct {
	Partition int    `json:"partition"`
	Revision  int64  `json:"revision"`
	Content   string `json:"ledger"`
}

func checkpointID(partition int) string { return "checkpoint-" + strconv.Itoa(partition) }

const checkpointsPerRequest = 64

// Checkpoints reads documents by id. A search would need a refresh, and each refresh writes a segment.
//
// The number of partitions is not known, so it reads in groups, and stops at the first empty group past the configured
// number. A later partition can have a checkpoint only until the owners of that group write their first. A writer that
// misses its own checkpoint in that way is fenced, and starts again.
func (t *Target) Checkpoints(ctx context.Context) ([]sink.Checkpoint, error) {
	found := map[int]sink.Checkpoint{}
	addresses := make([]address, checkpointsPerRequest)
	for first := 0; ; first += len(addresses) {
		for i := range addresses {
			addresses[i].ID = checkpointID(first + i)
		}
		before := len(found)
		err := get(ctx, t, t.names.state(), addresses, func(doc *stored[storedCheckpoint]) {
			c := doc.Source
			found[c.Partition] = sink.Checkpoint{
				Partition: c.Partition, Revision: c.Revision, Ledger: []byte(c.Content),
			}
		})
		if err != nil {
			return nil, err
		}
		if len(found) == before && first+len(addresses) >= t.partitions {
			return slices.SortedFunc(maps.Values(found), byPartition), nil
		}
	}
}

func byPartition(a, b sink.Checkpoint) int { return a.Partition - b.Partition }

func (t *Target) writeCheckpoints(ctx context.Context, checkpoints []sink.Checkpoint) error {
	w, index := t.newWriter(ctx), writeAlias(t.names.state())
	for _, c := range checkpoints {
		w.put(
			action{index: index, id: checkpointID(c.Partition), version: c.Revision, strict: true},
			storedCheckpoint{c.Partition, c.Revision, string(c.Ledger)},
		)
	}
	err := w.finish()
	if len(w.superseded) > 0 {
		return sink.ErrFenced
	}
	return blame.On("write checkpoints", err)
}

// ownership is what this writer knows about its hold on its partitions: the revision that it last stored in each.
type ownership map[int]int64

func (o ownership) renew(checkpoints []sink.Checkpoint) {
	for _, c := range checkpoints {
		o[c.Partition] = c.Revision
	}
}

// interrupted tells whether these checkpoints do not directly follow the ones that this writer stored last. Another
// writer may then have had the partitions in between.
func (o ownership) interrupted(checkpoints []sink.Checkpoint) bool {
	return slices.ContainsFunc(checkpoints, func(c sink.Checkpoint) bool {
		last, known := o[c.Partition]
		return !known || c.Revision != last+1
	})
}
