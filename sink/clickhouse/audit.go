package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/ClickHouse/clickhouse-go/v2/ext"
	"github.com/cespare/xxhash/v2"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// auditor digests a row as the hash of its RowBinary form. The server computes that from the stored values,
// so a scan carries only an identity and a digest for each row.
type auditor struct {
	*Target
	layout *layout
	// keyTypes are the source's types of the identity columns, and identity the SQL for a stored row's.
	keyTypes []schema.Type
	identity string
	scratch  sync.Pool
}

type auditScratch struct {
	// bindings are by the shape's version and the shard of a local row.
	bindings map[[2]string]*auditBinding
	vectors  []*vector
	bytes    []byte
}

type auditBinding struct {
	*binding
	// unstored are the places of columns that the table should have and lacks.
	unstored []int
}

// Audit compares the columns that the view's table has now.
func (t *Target) Audit(ctx context.Context, view sink.View, shapes []*schema.Table) (managed.Auditor, error) {
	l, err := t.readLayout(ctx, view)
	if err != nil {
		return nil, err
	}
	a := &auditor{Target: t, layout: l, keyTypes: l.keyTypes(shapes)}
	a.identity = l.identitySQL(a.keyTypes)
	a.scratch.New = func() any {
		s := &auditScratch{bindings: map[[2]string]*auditBinding{}}
		for _, c := range l.columns {
			s.vectors = append(s.vectors, newVector(c.typ))
		}
		return s
	}
	return a, nil
}

// Expect also gives an item for a row that would be a dead letter, so that verify reports it missing.
func (a *auditor) Expect(shape *schema.Table, row schema.Row) (managed.Item, bool) {
	s := a.scratch.Get().(*auditScratch)
	defer a.scratch.Put(s)
	s.bytes = shape.AppendIdentity(s.bytes[:0], row)
	identity, shard := string(s.bytes), ""
	if shape.IsLocal(row) {
		shard, _ = schema.SplitIdentity(identity)
	}
	key := [2]string{shape.Version(), shard}
	b := s.bindings[key]
	if b == nil {
		b = a.bind(shape, shard)
		s.bindings[key] = b
	}
	s.bytes = s.bytes[:0]
	for i, v := range s.vectors {
		v.reset()
		b.add(v, row, i)
		s.bytes = v.appendRowBinary(s.bytes)
	}
	for _, at := range b.unstored {
		s.bytes = append(s.bytes, row[at]...)
	}
	return managed.Item{Identity: identity, Digest: xxhash.Sum64(s.bytes)}, true
}

func (a *auditor) bind(shape *schema.Table, shard string) *auditBinding {
	b := &auditBinding{binding: a.layout.bind(shape, shard)}
	for i := range shape.Columns {
		if a.layout.spec.copies(shape, i) && !slices.Contains(b.at, i) {
			b.unstored = append(b.unstored, i)
		}
	}
	return b
}

func (a *auditor) Scan(ctx context.Context, visit func(managed.Item) error) error {
	return a.read(ctx, "true", visit)
}

func (a *auditor) read(ctx context.Context, condition string, visit func(managed.Item) error, data ...*ext.Table) error {
	table := storageName(a.layout.view)
	if err := a.catchUp(ctx, table); err != nil {
		return err
	}
	// The casts keep the digests comparable if a column is widened during the audit.
	values := list(a.layout.columns, func(c column) string { return "CAST(" + c.sql() + ", " + literal(newVector(c.typ).typ.String()) + ")" })
	query := fmt.Sprintf("SELECT CAST(%s, 'String'), xxHash64(formatRowNoNewline('RowBinary', %s)) FROM %s FINAL WHERE _deleted = 0 AND %s",
		a.identity, values, a.table(table), condition)
	var item managed.Item
	return a.each(ctx, query, []any{&item.Identity, &item.Digest}, func() error { return visit(item) }, data...)
}

// Fetch looks rows up by their key columns, which the table's index serves.
func (a *auditor) Fetch(ctx context.Context, items []managed.Item) (found []managed.Item, err error) {
	columns := a.layout.identityColumns()
	var vectors []*vector
	for _, c := range columns {
		vectors = append(vectors, newVector(c.typ))
	}
	wanted := map[string]bool{}
	for _, item := range items {
		for i, value := range a.layout.keyValues(item.Identity) {
			if value != nil {
				value = a.keyTypes[i].AppendJSON(nil, value)
			}
			vectors[i].add(&a.keyTypes[i], value)
			wanted[item.Identity] = true
		}
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	sent := func(c column) string { return fmt.Sprint("_wanted.c", slices.Index(namesOf(columns), c.name)) }
	err = a.read(ctx, a.layout.among(column.sql, sent, "_wanted"), func(item managed.Item) error {
		// A key that does not fit was looked up as its stand-in, which may be another row's.
		if wanted[item.Identity] {
			found = append(found, item)
		}
		return nil
	}, external("_wanted", vectors...))
	return found, err
}

// Evict deletes every version. A tombstone would have to outrank the row, and then would outrank its repair too.
func (a *auditor) Evict(ctx context.Context, items []managed.Item) error {
	for chunk := range slices.Chunk(items, 10_000) {
		identities := list(chunk, func(item managed.Item) string { return literal(item.Identity) })
		if err := a.deleteRows(ctx, storageName(a.layout.view), a.identity+" IN ("+identities+")"); err != nil {
			return err
		}
	}
	return nil
}
