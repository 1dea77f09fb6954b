package elastic

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/shardstream/shardstream/sink"
)

// storedCheckpoint has its revision as the document's external version too, which makes the server do the fencing.
type storedCheckpoint struct {
	Partition int    `json:"partition"`
	Revision  int64  `json:"revision"`
	Ledger    string `json:"ledger"`
}

func checkpointID(partition int) string { return "checkpoint-" + strconv.Itoa(partition) }

const checkpointsPerRequest = 64

// Checkpoints reads by id, since a search needs a refresh, and each of those makes the server write a segment.
//
// Past the configured partitions, it stops at a run that has none. Later ones can have some only until the owners
// of that run have started, and a writer that overlooks its own is fenced and tries again.
func (t *Target) Checkpoints(ctx context.Context) (checkpoints []sink.Checkpoint, err error) {
	addresses := make([]address, checkpointsPerRequest)
	for first := 0; ; first += len(addresses) {
		for i := range addresses {
			addresses[i].ID = checkpointID(first + i)
		}
		found := map[string]json.RawMessage{}
		err := t.get(ctx, t.names.state(), addresses, func(doc *fetched) { found[doc.ID] = doc.Source })
		if err != nil {
			return nil, err
		}
		for _, asked := range addresses {
			if source := found[asked.ID]; source != nil {
				var stored storedCheckpoint
				if err := json.Unmarshal(source, &stored); err != nil {
					return nil, unreadable(err)
				}
				checkpoints = append(checkpoints, sink.Checkpoint{Partition: stored.Partition, Revision: stored.Revision, Ledger: []byte(stored.Ledger)})
			}
		}
		if len(found) == 0 && first+len(addresses) >= t.partitions {
			return checkpoints, nil
		}
	}
}

func (t *Target) writeCheckpoints(ctx context.Context, checkpoints []sink.Checkpoint) error {
	w := t.newWriter(ctx)
	for _, c := range checkpoints {
		w.put(action{index: writeAlias(t.names.state()), id: checkpointID(c.Partition), version: c.Revision, strict: true},
			storedCheckpoint{c.Partition, c.Revision, string(c.Ledger)})
	}
	result, err := w.finish()
	if len(result.superseded) > 0 {
		return sink.ErrFenced
	}
	if err == nil {
		err = result.requireStored()
	}
	if err != nil {
		return fmt.Errorf("write checkpoints: %w", err)
	}
	return nil
}

// tenure is what this writer knows of its hold on its partitions.
type tenure struct {
	revisions map[int]int64
	renewed   time.Time
}

func (t *tenure) renew(checkpoints []sink.Checkpoint) {
	if t.revisions == nil {
		t.revisions = map[int]int64{}
	}
	for _, c := range checkpoints {
		t.revisions[c.Partition] = c.Revision
	}
	t.renewed = time.Now()
}

// unbroken tells whether these checkpoints directly follow this writer's own, so that no other has written between.
func (t *tenure) unbroken(checkpoints []sink.Checkpoint) bool {
	return len(checkpoints) > 0 && !slices.ContainsFunc(checkpoints, func(c sink.Checkpoint) bool {
		last, known := t.revisions[c.Partition]
		return !known || c.Revision != last+1
	})
}

// requireUnfenced spares a writer that has slept the writes that it would have to repair.
func (t *Target) requireUnfenced(ctx context.Context, next []sink.Checkpoint) error {
	stored, err := t.Checkpoints(ctx)
	for _, s := range stored {
		if slices.ContainsFunc(next, func(c sink.Checkpoint) bool { return c.Partition == s.Partition && c.Revision <= s.Revision }) {
			return sink.ErrFenced
		}
	}
	return err
}
