package clickhouse

import (
	"bytes"
	"context"
	"fmt"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// pack is one view's part of a batch, as the blocks to insert.
//
// The table replaces versions that have the same place: the identity and the other key columns. A row that changes
// a key column leaves a tombstone in the place that it has left. Then every place ends on its highest version,
// however the log is cut into batches and in whatever order these arrive. A change of a KeyOnly table does not tell
// where the row was, so the server looks for it: see Target.displaced.
type pack struct {
	target *Target
	view   sink.View
	// blocks has one for each layout that the table has had meanwhile. The last is being filled.
	blocks   []*block
	rejected deadLetters
	// keylessDeletes are the deletes of rows whose key does not fit. They have no entry, but still end a letter.
	keylessDeletes origins
	// binding is the last change's, and bindings are all those to the last block's layout.
	binding  *binding
	bindings map[*schema.Table]*binding
	// mutableKeys are that layout's key columns outside the identity.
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

// Add leaves out an update that changes nothing stored. In place of a row that does not fit, it adds a tombstone and a letter.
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
			"the value of column %q does not fit %s: correct it, or give the column another type in types and run `shardstream rebuild analytics`",
			refusing.name, refusing.typ))
		// This is refused too if it is the key that does not fit, and then nothing is stored under it.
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

// moved compares stored values, since two that are clamped or rounded alike share a place. One that is refused has none.
func (p *pack) moved(update *sink.Change) bool {
	for _, keyColumn := range p.mutableKeys {
		if bytes.Equal(p.binding.value(update.Before, keyColumn.index), p.binding.value(update.After, keyColumn.index)) {
			continue
		}
		v := keyColumn.scratch
		v.reset()
		p.binding.add(v, update.Before, keyColumn.index)
		first := len(v.data)
		rule := p.binding.add(v, update.After, keyColumn.index)
		if keyColumn.refuses(rule) || v.nulls[0] != v.nulls[1] || !bytes.Equal(v.data[:first], v.data[first:]) {
			return true
		}
	}
	return false
}

// Seal folds the blocks that could shrink by half. In the others, replaced versions are left to the server's merges.
func (p *pack) Seal() {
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
