package clickhouse

import (
	"bytes"
	"context"
	"fmt"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// pack is one view's part of a batch, encoded as the blocks to insert.
//
// A ReplacingMergeTree only replaces versions that have the same sort key. The sort key has the identity, and may have
// columns that an update changes. Such an update therefore also writes a tombstone under the old sort key. Each sort
// key then ends with its highest version, however the log is cut into batches and in whatever order they arrive. A
// change of a KeyOnly table does not tell the old sort key, so the server looks for it: see Target.displaced.
type pack struct {
	target *Target
	view   sink.View
	// blocks has one block for each set of columns that the storage table has had during the batch. The last is being
	// filled.
	blocks   []*block
	rejected deadLetters
	// keylessDeletes are the deletes of rows whose sort key does not fit. Nothing is stored under such a key, so they
	// need no tombstone, but they still clear the row's dead letter.
	keylessDeletes origins
	// binding is the one for the last change's shape. bindings caches all those to the last block's storage table.
	binding  *binding
	bindings map[*schema.Table]*binding
	// mutableKeys are that table's mutableKeyColumns.
	mutableKeys []mutableKeyColumn
}

type mutableKeyColumn struct {
	column
	index   int
	scratch *vector
}

func (t *Target) newPack(view sink.View) sink.Pack {
	return &pack{target: t, view: view, rejected: newDeadLetters(), keylessDeletes: newOrigins()}
}

// Add skips an update that changes nothing stored. For a row that does not fit, it adds a tombstone and a dead letter.
func (p *pack) Add(ctx context.Context, change *sink.Change) (int, error) {
	if p.binding == nil || p.binding.shape != change.Table {
		if err := p.bind(ctx, change.Table, change.Source); err != nil {
			return 0, err
		}
	}
	b, grown := p.blocks[len(p.blocks)-1], 0
	// If analysts see the shard, then even an update that changes no value may change what they read.
	if !b.storage.showsShard() && change.IsNoOp(p.binding.projection) {
		return 0, nil
	}
	if change.Op == schema.Update && !change.Table.KeyOnly && p.moved(change) {
		grown, _ = b.add(p.binding, change, oldKeyEntry)
	}
	kind := liveEntry
	if !p.binding.projection.Holds(change.After) {
		kind = deleteEntry
	}
	size, refusing := b.add(p.binding, change, kind)
	switch {
	case refusing == nil:
	case kind == deleteEntry:
		size = p.keylessDeletes.add(change)
	default:
		size = p.rejected.add(change, fmt.Sprintf(
			"the value of column %q does not fit %s: correct it, or give the column another type in types and run "+
				"`shardstream rebuild analytics`",
			refusing.name, refusing.typ))
		// If it is the sort key that does not fit, the tombstone is refused too. Nothing can be stored under that key.
		tombstone, _ := b.add(p.binding, change, deleteEntry)
		size += tombstone
	}
	return grown + size, nil
}

func (p *pack) bind(ctx context.Context, shape *schema.Table, source string) error {
	p.binding = p.bindings[shape]
	if p.binding != nil {
		return nil
	}
	st, err := p.target.storageTableFor(ctx, p.view, shape)
	if err != nil {
		return err
	}
	if len(p.blocks) == 0 || p.blocks[len(p.blocks)-1].storage != st {
		p.blocks, p.bindings, p.mutableKeys = append(p.blocks, st.newBlock()), map[*schema.Table]*binding{}, nil
		for _, c := range st.mutableKeyColumns() {
			p.mutableKeys = append(p.mutableKeys, mutableKeyColumn{c, st.index(c.name), newVector(c.typ)})
		}
	}
	p.binding = st.bind(shape, source)
	p.bindings[shape] = p.binding
	return nil
}

// moved tells whether an update changes the row's sort key. It compares encoded values, since two different values may
// be clamped or rounded to the same one. A new value that is refused counts as a change.
func (p *pack) moved(update *sink.Change) bool {
	for _, key := range p.mutableKeys {
		if bytes.Equal(p.binding.value(update.Before, key.index), p.binding.value(update.After, key.index)) {
			continue
		}
		v := key.scratch
		v.reset()
		p.binding.add(v, update.Before, key.index)
		first := len(v.data)
		rule := p.binding.add(v, update.After, key.index)
		if key.refuses(rule) || v.nulls[0] != v.nulls[1] || !bytes.Equal(v.data[:first], v.data[first:]) {
			return true
		}
	}
	return false
}

// Seal folds each block in which most entries are updates or deletes. In other blocks folding would save little, so
// their replaced versions are left to the server's merges.
func (p *pack) Seal([]sink.Transaction) {
	for i, b := range p.blocks {
		if 2*b.rewrites > b.rows() {
			p.blocks[i] = b.fold()
			b.release()
		}
	}
}

func (p *pack) Release() {
	for _, b := range p.blocks {
		b.release()
	}
	p.blocks = nil
}
