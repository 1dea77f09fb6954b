package clickhouse

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// spec is a view's recorded definition.
type spec struct {
	Columns     []string          `json:"columns,omitempty"`
	OrderBy     []string          `json:"order_by,omitempty"`
	PartitionBy string            `json:"partition_by,omitempty"`
	Types       map[string]string `json:"types,omitempty"`
}

// copies tells whether the view stores a column of a shape.
func (s *spec) copies(shape *schema.Table, index int) bool {
	return len(s.Columns) == 0 || slices.Contains(s.Columns, shape.Columns[index].Name) || slices.Contains(shape.Identity(), index)
}

// column is a source's column as a storage table holds it.
type column struct {
	name string
	typ  columnType
	// identity is set for a part of the row's identity, and key for those and what order_by and partition_by read.
	identity, key bool
	// chosen is set if the user chose the type.
	chosen bool
}

func (c column) sql() string { return identifier(storedName(c.name)) }

// layout is a storage table's columns. It does not change once it is shared.
type layout struct {
	view     sink.View
	spec     spec
	columns  []column
	identity []string
	// revision counts the table's alterations.
	revision int
}

const (
	identityComment = "identity "
	revisionPrefix  = "_revision_"
)

func newLayout(view sink.View) (*layout, error) {
	l := &layout{view: view}
	if len(view.Spec) > 0 {
		if err := json.Unmarshal(view.Spec, &l.spec); err != nil {
			return nil, fmt.Errorf("definition of view %s: %w", view.Name, err)
		}
	}
	return l, nil
}

func (l *layout) index(name string) int {
	return slices.IndexFunc(l.columns, func(c column) bool { return c.name == name })
}

func (l *layout) names() (names []string) {
	for _, c := range l.columns {
		names = append(names, c.name)
	}
	return names
}

func (l *layout) identityColumns() (columns []column) {
	for _, name := range l.identity {
		columns = append(columns, l.columns[l.index(name)])
	}
	return columns
}

// placeColumns are the key columns that can change while the row's identity does not.
func (l *layout) placeColumns() []column {
	return slices.DeleteFunc(slices.Clone(l.columns), func(c column) bool { return !c.key || c.identity })
}

func identityNames(shape *schema.Table) (names []string) {
	for _, i := range shape.Identity() {
		names = append(names, shape.Columns[i].Name)
	}
	return names
}

// readLayout asks the server, since other processes alter the table too.
func (t *Target) readLayout(ctx context.Context, view sink.View) (*layout, error) {
	l, err := newLayout(view)
	if err != nil {
		return nil, err
	}
	var stored, typ, comment string
	var key bool
	identity := map[int]string{}
	query := fmt.Sprintf(`SELECT name, type, comment, toBool(is_in_sorting_key) FROM system.columns
		WHERE database = %s AND table = %s ORDER BY position`, literal(t.private), literal(storageName(view)))
	err = t.each(ctx, query, []any{&stored, &typ, &comment, &key}, func() (err error) {
		if strings.HasPrefix(stored, revisionPrefix) {
			l.revision++
		}
		name, copied := sourceName(stored)
		if !copied {
			return nil
		}
		c := column{name: name, key: key, chosen: l.spec.Types[name] != ""}
		if c.typ, err = parseType(typ); err != nil {
			return fmt.Errorf("column %q of %s was altered by hand: run `shardstream rebuild analytics`: %w", name, view.Name, err)
		}
		if rank, err := strconv.Atoi(strings.TrimPrefix(comment, identityComment)); err == nil && key {
			c.identity, identity[rank] = true, name
		}
		l.columns = append(l.columns, c)
		return nil
	})
	if err != nil {
		return nil, err
	}
	for rank := 0; identity[rank] != ""; rank++ {
		l.identity = append(l.identity, identity[rank])
	}
	if len(l.identity) == 0 {
		return nil, fmt.Errorf("table %s is gone from ClickHouse: run `shardstream rebuild analytics`", t.table(storageName(view)))
	}
	return l, nil
}
