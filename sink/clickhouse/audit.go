package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/ClickHouse/clickhouse-go/v2/ext"
	"github.com/cespare/xxhash/v2"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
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
	bindings map[string]*auditBinding
	vectors  []*vector
	bytes    []byte
}

type auditBinding struct {
	*binding
	// unstored are the places of columns that the table should have and lacks.
	unstored []int
}

// Audit compares the columns that the view's table has now.
func (t *Target) Audit(ctx context.Context, view sink.View, shapes []*schema.Table) (sink.Auditor, error) {
	l, err := t.readLayout(ctx, view)
	if err != nil {
		return nil, err
	}
	a := &auditor{Target: t, layout: l}
	var parts []string
	for _, c := range l.identityColumns() {
		source := schema.Type{Name: "text", Modifier: -1}
		if i := slices.IndexFunc(shapes, func(s *schema.Table) bool { return s.Index(c.name) >= 0 }); i >= 0 {
			source = shapes[i].Columns[shapes[i].Index(c.name)].Type
		}
		a.keyTypes, parts = append(a.keyTypes, source), append(parts, keyPartSQL(c, source))
	}
	a.identity = "concat('', " + strings.Join(parts, ", ':', ") + ")"
	a.scratch.New = func() any {
		s := &auditScratch{bindings: map[string]*auditBinding{}}
		for _, c := range l.columns {
			s.vectors = append(s.vectors, newVector(c.typ))
		}
		return s
	}
	return a, nil
}

// keyPartSQL gives an identity column's Postgres text, escaped as schema.JoinKey does.
func keyPartSQL(c column, source schema.Type) string {
	text := "toString(" + c.sql() + ")"
	switch {
	case c.typ.isInteger() || c.typ.kind == kindUUID:
		return text
	case c.typ.kind == kindBool:
		return "if(" + c.sql() + ", 't', 'f')"
	case c.typ.kind == kindDecimal:
		_, scale, _ := source.Numeric()
		return fmt.Sprintf("toDecimalString(%s, %d)", c.sql(), max(scale, 0))
	case c.typ.isTemporal() && source.Name == "date":
		return "left(" + text + ", 10)"
	case c.typ.kind == kindDateTime:
		text = "replaceRegexpOne(" + text + `, '\\.?0*$', '')`
		if source.Name == "timestamptz" {
			text = "concat(" + text + ", '+00')"
		}
	case source.Name == "bytea" && !source.Array:
		text = `concat('\\x', lower(hex(` + c.sql() + ")))"
	}
	return "replaceAll(replaceAll(" + text + `, '\\', '\\\\'), ':', '\\:')`
}

// Expect also gives an item for a row that would be a dead letter, so that verify reports it missing.
func (a *auditor) Expect(shape *schema.Table, row schema.Row) (sink.Item, bool) {
	s := a.scratch.Get().(*auditScratch)
	defer a.scratch.Put(s)
	b := s.bindings[shape.Version()]
	if b == nil {
		b = a.bind(shape)
		s.bindings[shape.Version()] = b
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
	digest := xxhash.Sum64(s.bytes)
	s.bytes = shape.AppendIdentity(s.bytes[:0], row)
	return sink.Item{Identity: string(s.bytes), Digest: digest}, true
}

func (a *auditor) bind(shape *schema.Table) *auditBinding {
	b := &auditBinding{binding: a.layout.bind(shape)}
	for i := range shape.Columns {
		if a.layout.spec.copies(shape, i) && !slices.Contains(b.at, i) {
			b.unstored = append(b.unstored, i)
		}
	}
	return b
}

func (a *auditor) Scan(ctx context.Context, visit func(sink.Item) error) error {
	return a.read(ctx, "true", visit)
}

func (a *auditor) read(ctx context.Context, condition string, visit func(sink.Item) error, data ...*ext.Table) error {
	table := storageName(a.layout.view)
	if err := a.catchUp(ctx, table); err != nil {
		return err
	}
	// The casts keep the digests comparable if a column is widened during the audit.
	values := list(a.layout.columns, func(c column) string { return "CAST(" + c.sql() + ", " + literal(newVector(c.typ).typ.String()) + ")" })
	query := fmt.Sprintf("SELECT CAST(%s, 'String'), xxHash64(formatRowNoNewline('RowBinary', %s)) FROM %s FINAL WHERE _deleted = 0 AND %s",
		a.identity, values, a.table(table), condition)
	var item sink.Item
	return a.each(ctx, query, []any{&item.Identity, &item.Digest}, func() error { return visit(item) }, data...)
}

// Fetch looks rows up by their key columns, which the table's index serves.
func (a *auditor) Fetch(ctx context.Context, items []sink.Item) (found []sink.Item, err error) {
	columns := a.layout.identityColumns()
	var vectors []*vector
	for _, c := range columns {
		vectors = append(vectors, newVector(c.typ))
	}
	wanted := map[string]bool{}
	for _, item := range items {
		if parts := schema.SplitKey(item.Identity); len(parts) == len(columns) {
			wanted[item.Identity] = true
			for i, part := range parts {
				vectors[i].add(&a.keyTypes[i], a.keyTypes[i].AppendJSON(nil, append([]byte{}, part...)))
			}
		}
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	err = a.read(ctx, "("+list(columns, column.sql)+") IN (SELECT * FROM _wanted)", func(item sink.Item) error {
		// A key that does not fit was looked up as its stand-in, which may be another row's.
		if wanted[item.Identity] {
			found = append(found, item)
		}
		return nil
	}, external("_wanted", vectors...))
	return found, err
}

// Evict deletes every version. A tombstone would have to outrank the row, and then would outrank its repair too.
func (a *auditor) Evict(ctx context.Context, items []sink.Item) error {
	for chunk := range slices.Chunk(items, 10_000) {
		identities := list(chunk, func(item sink.Item) string { return literal(item.Identity) })
		if err := a.deleteRows(ctx, storageName(a.layout.view), a.identity+" IN ("+identities+")"); err != nil {
			return err
		}
	}
	return nil
}
