package conflict

import (
	"context"
	"sync"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

const (
	// maxNoteBytes is how much Notes holds before it asks to be stored.
	maxNoteBytes = 512 << 10
	// If more than maxWritten rows of a table are written between two calls of Store, the table is scanned instead. The
	// first sampleWritten are still queued, so that a table in which every row collides is found at once.
	maxWritten    = 4096
	sampleWritten = 256
)

// Notes collects the identities that one shard publishes and that another shard could also have. Store moves them to
// the queue on the shard.
//
// Capture must keep two rules. It notes a delete only after it has given the record to the producer, so that the peer's
// republished row comes later. And it calls Store before the slot or a backfill's cursor moves past a noted row, so
// that after a crash either the note is stored or the row is published again.
type Notes struct {
	shard *source.Shard
	// db runs statements on this package's tables in the shard's schema.
	db        pg.Querier
	peers     []string
	placement *control.Watcher
	// stored wakes the Worker.
	stored chan struct{}

	mu        sync.Mutex
	tables    map[string]*tableNotes
	size      int
	belonging belongingKeys
	// overflowed has the tables that have exceeded maxWritten. With no placement, their updates are not noted. An
	// update cannot create a collision. It is noted only for cannotShareRows, which is false for these tables anyway.
	overflowed map[string]bool

	storing sync.Mutex
	// unstored keeps the entries of a failed Store, so that a later Store cannot succeed without them.
	unstored []entry
	// untrimmed is the weight that the queue has gained since it was last trimmed.
	untrimmed int
}

type tableNotes struct {
	// deleted and written list identities, and emptied lists parts of the table.
	deleted, written, emptied textList
	// writes counts the written rows, and sampleEnd is where the first sampleWritten of them end.
	writes, sampleEnd int
	truncated         bool
}

// NewNotes returns empty notes. If the shard is the only one, nothing is ever noted.
func NewNotes(cfg *config.Config, shard *source.Shard, placement *control.Watcher) *Notes {
	return &Notes{
		shard: shard, db: shard.Schema.On(shard), peers: without(cfg.ShardNames(), shard.Name), placement: placement,
		stored: make(chan struct{}, 1), tables: map[string]*tableNotes{}, overflowed: map[string]bool{},
		untrimmed: trimEvery,
	}
}

func (n *Notes) of(table string) *tableNotes {
	notes := n.tables[table]
	if notes == nil {
		notes = &tableNotes{}
		n.tables[table] = notes
	}
	return notes
}

// Row notes a published row, if another shard could have its identity. When it returns true, the caller should call
// Store.
func (n *Notes) Row(table *schema.Table, op schema.Op, row schema.Tuple) (full bool) {
	if len(n.peers) == 0 || table.ShardKey == "" || table.IsLocal(row) {
		return false
	}
	placement := n.placement.Placement()
	n.mu.Lock()
	defer n.mu.Unlock()
	if op == schema.Update && placement.Spec == nil && n.overflowed[table.Name] {
		return false
	}
	notes := n.of(table.Name)
	switch {
	case op == schema.Delete:
		n.add(&notes.deleted, table, row)
	case notes.writes > maxWritten || n.belonging.has(placement, n.shard.Name, table.RecordKey(row)):
	default:
		n.add(&notes.written, table, row)
		notes.writes++
		if notes.writes == sampleWritten {
			notes.sampleEnd = len(notes.written)
		}
	}
	return n.size >= maxNoteBytes
}

func (n *Notes) add(identities *textList, table *schema.Table, row schema.Tuple) {
	before := len(*identities)
	*identities = append(table.AppendTupleIdentity(*identities, row), 0)
	n.size += len(*identities) - before
}

// Emptied notes that a table lost its rows without a delete for each, as by TRUNCATE or DROP. If parts are given, only
// they did. They are tenants if each has a schema, and otherwise RegionItems.
func (n *Notes) Emptied(table string, parts []string) {
	if len(n.peers) == 0 {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	notes := n.of(table)
	notes.truncated = notes.truncated || len(parts) == 0
	notes.emptied = append(notes.emptied, listOf(parts)...)
}

// Store returns once the shard's queue has everything that was noted before the call. With no notes it runs no query.
func (n *Notes) Store(ctx context.Context) error {
	n.storing.Lock()
	defer n.storing.Unlock()
	n.mu.Lock()
	for table, notes := range n.tables {
		n.unstored = append(n.unstored, notes.entries(table, n.peers)...)
		if notes.writes > maxWritten {
			n.overflowed[table] = true
		}
	}
	clear(n.tables)
	n.size = 0
	n.mu.Unlock()
	if len(n.unstored) == 0 {
		return nil
	}
	if err := n.enqueue(ctx, n.unstored); err != nil {
		return err
	}
	n.unstored = nil
	return nil
}

// put queues an entry that does not come from the stream.
func (n *Notes) put(ctx context.Context, e entry) error {
	n.storing.Lock()
	defer n.storing.Unlock()
	return n.enqueue(ctx, []entry{e})
}

func (t *tableNotes) entries(table string, peers []string) (entries []entry) {
	add := func(kind string, items textList) {
		entries = append(entries, entry{Kind: kind, Table: table, Items: items, Unasked: peers})
	}
	if len(t.deleted) > 0 {
		add(deleted, t.deleted)
	}
	if t.writes > maxWritten {
		add(written, t.written[:t.sampleEnd])
		add(written, wholeTable)
	} else if t.writes > 0 {
		add(written, t.written)
	}
	// This comes last, since cannotShareRows looks at the entries before it.
	if t.truncated {
		add(emptied, wholeTable)
	} else if len(t.emptied) > 0 {
		add(emptied, t.emptied)
	}
	return entries
}
