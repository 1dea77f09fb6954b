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

// auditor uses the hash of a row's RowBinary encoding as its digest. The server computes that hash from the stored
// values, so a scan transfers only an identity and a digest for each row.
type auditor struct {
	*Target
	storage *storageTable
	// keyTypes are the Postgres types of the identity columns. identity is the SQL that gives a stored row's identity.
	keyTypes []schema.Type
	identity string
	bindings managed.Bindings[auditBinding]
	scratch  sync.Pool
}

// auditScratch is the memory that one call of Expect works in.
type auditScratch struct {
	vectors []*vector
	bytes   []byte
}

type auditBinding struct {
	binding
	// unstored has the indexes, in a row, of columns that the view should store but the storage table lacks. Their
	// values go into the expected digest, so that verify reports a row which has such a value.
	unstored []int
}

// Audit compares the columns that the view's table has now.
func (t *Target) Audit(ctx context.Context, view sink.View, shapes []*schema.Table) (managed.Auditor, error) {
	st, err := t.readStorageTable(ctx, view)
	if err != nil {
		return nil, err
	}
	a := &auditor{Target: t, storage: st, keyTypes: st.keyTypes(shapes)}
	a.identity = st.identitySQL(a.keyTypes)
	a.scratch.New = func() any { return &auditScratch{vectors: newVectors(st.columns)} }
	return a, nil
}

// Expect also gives an item for a row that would be a dead letter, so that verify reports it missing.
func (a *auditor) Expect(shape *schema.Table, row schema.Row) (managed.Item, bool) {
	b, _ := a.bindings.Get(a.storage.view, shape, func() (auditBinding, error) { return a.bind(shape), nil })
	if !b.projection.Holds(row) {
		return managed.Item{}, false
	}
	s := a.scratch.Get().(*auditScratch)
	defer a.scratch.Put(s)
	s.bytes = shape.AppendIdentity(s.bytes[:0], row)
	identity := string(s.bytes)
	if shape.IsLocal(row) {
		b.shard, _ = schema.SplitIdentity(identity) // b is this call's own copy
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

func (a *auditor) bind(shape *schema.Table) auditBinding {
	b := a.storage.bind(shape, "")
	wanted, _ := shape.Project(a.storage.spec.Columns, nil)
	return auditBinding{*b, slices.DeleteFunc(wanted.Columns, func(i int) bool { return slices.Contains(b.at, i) })}
}

func (a *auditor) Scan(ctx context.Context, visit func(managed.Item) error) error {
	return a.read(ctx, "true", func(item managed.Item, _ string) error { return visit(item) })
}

func (a *auditor) read(
	ctx context.Context, condition string, visit func(item managed.Item, source string) error, data ...*ext.Table,
) error {
	table := storageName(a.storage.view)
	if err := a.syncReplica(ctx, table); err != nil {
		return err
	}
	// The casts keep the digests comparable if a column is widened during the audit.
	values := list(a.storage.columns, func(c column) string {
		return "CAST(" + c.sql() + ", " + literal(newVector(c.typ).typ.String()) + ")"
	})
	query := fmt.Sprintf("SELECT CAST(%s, 'String'), xxHash64(formatRowNoNewline('RowBinary', %s)), "+
		"CAST(_source, 'String') FROM %s FINAL WHERE _deleted = 0 AND %s",
		a.identity, values, a.table(table), condition)
	var item managed.Item
	var source string
	into := []any{&item.Identity, &item.Digest, &source}
	return a.each(ctx, query, into, func() error { return visit(item, source) }, data...)
}

// Fetch looks rows up by their key columns, which the table's index serves.
func (a *auditor) Fetch(ctx context.Context, items []managed.Item) (found []managed.Item, err error) {
	columns := a.storage.identityColumns()
	vectors := newVectors(columns)
	wanted := map[string]bool{}
	for _, item := range items {
		for i, value := range a.storage.keyValues(item.Identity) {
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
	sentName := func(c column) string { return fmt.Sprint("_wanted.c", slices.Index(namesOf(columns), c.name)) }
	err = a.read(ctx, a.storage.among(column.sql, sentName, "_wanted"), func(item managed.Item, _ string) error {
		// A key that does not fit its column was clamped or rounded for the lookup, and may have matched another row.
		if wanted[item.Identity] {
			found = append(found, item)
		}
		return nil
	}, external("_wanted", vectors...))
	return found, err
}

// Evict deletes every version of the rows with a mutation. A tombstone would not do: it would need a higher version
// than the stray row has, and would then also hide the backfill that repairs the row.
func (a *auditor) Evict(ctx context.Context, items []managed.Item) error {
	for chunk := range slices.Chunk(items, 10_000) {
		identities := list(chunk, func(item managed.Item) string { return literal(item.Identity) })
		condition := fmt.Sprintf("_partition != %d AND %s IN (%s)", uint32(markerPartition), a.identity, identities)
		if err := a.deleteRows(ctx, storageName(a.storage.view), condition); err != nil {
			return err
		}
	}
	return nil
}
