package elastic

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

type auditor struct {
	target *Target
	view   sink.View
	spec   *spec
}

// Audit implements managed.Target.
func (t *Target) Audit(_ context.Context, view sink.View, _ []*schema.Table) (managed.Auditor, error) {
	s, err := parseSpec(view)
	if err != nil {
		return nil, err
	}
	return &auditor{target: t, view: view, spec: s}, nil
}

var auditBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (a *auditor) Expect(table *schema.Table, row schema.Row) (managed.Item, bool) {
	e, _ := a.target.encoderFor(a.view, table) // only a bad spec fails, and Audit has parsed it
	if !e.Holds(row) {
		return managed.Item{}, false
	}
	buffer := auditBuffers.Get().(*[]byte)
	defer auditBuffers.Put(buffer)
	identity := string(table.AppendIdentity((*buffer)[:0], row))
	*buffer = new(document).append((*buffer)[:0], &write{
		Change: &sink.Change{After: row, Key: []byte(identity)}, encoder: e, identity: identity,
	})
	sum, _ := digest(*buffer)
	return managed.Item{Identity: identity, Digest: sum}, true
}

func (a *auditor) Scan(ctx context.Context, visit func(managed.Item) error) error {
	return scan(ctx, a.target, a.target.names.index(a.view), nil, func(h *hit) error { return visit(itemOf(h)) })
}

// itemOf converts a stored document. Place is set only if the document has a custom routing, which the pipeline never
// gives, so that Fetch and Evict can still find a document that was written by hand.
func itemOf(h *hit) managed.Item {
	sum, quoted := digest(h.Source)
	item := managed.Item{Identity: h.ID, Digest: sum}
	var identity string
	if quoted != nil && json.Unmarshal(quoted, &identity) == nil && documentID(identity) == h.ID {
		item.Identity = identity
	}
	if h.Routing != "" {
		item.Place = string(schema.JoinKey(nil, h.ID, h.Routing))
	}
	return item
}

func addressOf(item managed.Item) address {
	if parts := schema.SplitKey(item.Place); len(parts) == 2 {
		return address{parts[0], parts[1]}
	}
	return address{ID: documentID(item.Identity)}
}

func (a *auditor) get(ctx context.Context, items []managed.Item, visit func(*hit)) error {
	for group := range slices.Chunk(items, pageSize) {
		if err := get(ctx, a.target, a.target.names.index(a.view), lists.Map(group, addressOf), visit); err != nil {
			return err
		}
	}
	return nil
}

func (a *auditor) Fetch(ctx context.Context, items []managed.Item) ([]managed.Item, error) {
	var found []managed.Item
	seen := map[managed.Item]bool{}
	err := a.get(ctx, items, func(doc *hit) {
		if item := itemOf(doc); !seen[item] {
			seen[item], found = true, append(found, item)
		}
	})
	return found, err
}

// Evict deletes each document at the version that it has.
func (a *auditor) Evict(ctx context.Context, items []managed.Item) error {
	w := a.target.newWriter(ctx)
	getErr := a.get(ctx, items, func(doc *hit) {
		w.delete(action{index: a.target.names.writer(a.view), id: doc.ID, routing: doc.Routing, version: doc.Version})
	})
	if err := cmp.Or(getErr, w.finish()); err != nil || w.added == 0 {
		return err
	}
	return a.dropTombstones(ctx)
}

// serverClockTick is longer than two updates of the cached clock by which the server expires its tombstones.
const serverClockTick = 500 * time.Millisecond

// dropTombstones makes the server forget the versions of deleted documents at once. An evicted document may have had a
// very high version, set by hand, and its tombstone would reject the backfill that restores the row. Without tombstones
// a delayed write could get in, but the writer of such a write queues a repair anyway.
func (a *auditor) dropTombstones(ctx context.Context) error {
	index := a.target.names.index(a.view)
	set := func(ctx context.Context, memory any) error {
		return a.target.client.manage(ctx, http.MethodPut, "/"+index+"/_settings", object{gcDeletes: memory}, nil)
	}
	// The first refresh moves the deletes out of the live version map, and the second prunes them.
	err := cmp.Or(a.target.refresh(ctx, index), set(ctx, "0s"), retry.Sleep(ctx, serverClockTick),
		a.target.refresh(ctx, index))
	restoring, cancel := context.WithTimeout(context.WithoutCancel(ctx), retryLimit)
	defer cancel()
	return errors.Join(err, set(restoring, a.spec.Settings[gcDeletes]))
}
