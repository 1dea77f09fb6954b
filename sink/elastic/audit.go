package elastic

import (
	"context"
	"encoding/json"
	"slices"
	"sync"

	"github.com/shardstream/shardstream/internal/lists"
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
		return address{ID: parts[0], Routing: parts[1]}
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
