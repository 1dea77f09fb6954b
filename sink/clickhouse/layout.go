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

// column is a source's column as a storage table holds it.
type column struct {
	name string
	typ  columnType
	// source is the type in the shape that the column was made for. It is unset for one read from the server.
	source schema.Type
	// identity is set for a part of the row's identity, and key for those and what order_by and partition_by read.
	identity, key bool
	// chosen is set if the user chose the type.
	chosen bool
}

func (c column) sql() string { return identifier(storedName(c.name)) }

// layout is a storage table's columns. It does not change once it is shared.
type layout struct {
	view    sink.View
	spec    spec
	columns []column
	key     rowKey
	// revision counts the table's alterations.
	revision int
}

const (
	identityComment = "identity "
	// chosenComment marks a renamed column whose type the spec gives under a former name.
	chosenComment  = " chosen"
	revisionPrefix = "_revision_"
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

// copied lists the columns that come from the source.
func (l *layout) copied() []column {
	return slices.DeleteFunc(slices.Clone(l.columns), func(c column) bool { return c.name == localName })
}

func namesOf(columns []column) (names []string) {
	for _, c := range columns {
		names = append(names, c.name)
	}
	return names
}

func (l *layout) identityColumns() (columns []column) {
	for _, name := range l.key.names {
		columns = append(columns, l.columns[l.index(name)])
	}
	if l.key.local {
		columns = append(columns, localColumn())
	}
	return columns
}

// placeColumns are the key columns that can change while the row's identity does not.
func (l *layout) placeColumns() []column {
	return slices.DeleteFunc(slices.Clone(l.columns), func(c column) bool { return !c.key || c.identity })
}

// declare is a column as CREATE TABLE and ADD COLUMN take it. Its comment has what readLayout needs to know.
func (l *layout) declare(c column) string {
	declaration, comment := c.sql()+" "+c.typ.String(), ""
	if rank := slices.Index(l.key.names, c.name); rank >= 0 {
		comment = identityComment + strconv.Itoa(rank)
	}
	if c.chosen && l.spec.Types[c.name] == "" {
		comment += chosenComment
	}
	if comment == "" {
		return declaration
	}
	return declaration + " COMMENT " + literal(comment)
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
		if stored == storedName(localName) {
			l.columns, l.key.local = append(l.columns, localColumn()), true
		}
		name, copied := sourceName(stored)
		if !copied {
			return nil
		}
		comment, marked := strings.CutSuffix(comment, chosenComment)
		c := column{name: name, key: key, chosen: marked || l.spec.Types[name] != ""}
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
		l.key.names = append(l.key.names, identity[rank])
	}
	if len(l.key.names) == 0 {
		return nil, fmt.Errorf("table %s is gone from ClickHouse: run `shardstream rebuild analytics`", t.table(storageName(view)))
	}
	l.key.nullable = l.key.local && l.identityColumns()[0].typ.nullable
	return l, nil
}
