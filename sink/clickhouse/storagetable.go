package clickhouse

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// column is a source column as a storage table holds it.
type column struct {
	name string
	typ  columnType
	// source is the Postgres type that the column was planned for. It is unset if the column was read from the server.
	source schema.Type
	// identity is set for a part of the row's identity. key is set for every column in the sort key: the identity's,
	// and those that order_by and partition_by read.
	identity, key bool
	// chosen is set if the user chose the type.
	chosen bool
}

func (c column) sql() string { return identifier(storedName(c.name)) }

// storageTable describes the ReplacingMergeTree that holds a view's rows. It is immutable once it is shared: an ALTER
// leads to a new one.
type storageTable struct {
	view    sink.View
	spec    spec
	columns []column
	key     rowKey
	// revision counts the statements that have defined the table, and recorded has the types that they gave.
	revision int
	recorded map[string]string
}

const (
	identityComment = "identity "
	// chosenComment marks a renamed column whose type the spec gives under a former name.
	chosenComment = " chosen"
)

func newStorageTable(view sink.View) (*storageTable, error) {
	st := &storageTable{view: view}
	if len(view.Spec) > 0 {
		if err := json.Unmarshal(view.Spec, &st.spec); err != nil {
			return nil, fmt.Errorf("definition of view %s: %w", view.Name, err)
		}
	}
	return st, nil
}

func (st *storageTable) index(name string) int {
	return slices.IndexFunc(st.columns, func(c column) bool { return c.name == name })
}

// copied lists the columns that come from the source.
func (st *storageTable) copied() []column {
	return slices.DeleteFunc(slices.Clone(st.columns), func(c column) bool { return c.name == localName })
}

func namesOf(columns []column) []string {
	return lists.Map(columns, func(c column) string { return c.name })
}

func (st *storageTable) identityColumns() (columns []column) {
	for _, name := range st.key.names {
		columns = append(columns, st.columns[st.index(name)])
	}
	if st.key.local {
		columns = append(columns, localColumn())
	}
	return columns
}

// mutableKeyColumns are the columns of the sort key outside the identity. An update can change them, and so move the
// row to another sort key.
func (st *storageTable) mutableKeyColumns() []column {
	return slices.DeleteFunc(slices.Clone(st.columns), func(c column) bool { return !c.key || c.identity })
}

// keyColumns are all those that the sort key reads.
func (st *storageTable) keyColumns() []column {
	return append(st.identityColumns(), st.mutableKeyColumns()...)
}

// declare is a column as CREATE TABLE and ADD COLUMN take it. Its comment has what readStorageTable needs to know.
func (st *storageTable) declare(c column) string {
	declaration, comment := c.sql()+" "+c.typ.String(), ""
	if rank := slices.Index(st.key.names, c.name); rank >= 0 {
		comment = identityComment + strconv.Itoa(rank)
	}
	if c.chosen && st.spec.Types[c.name] == "" {
		comment += chosenComment
	}
	if comment == "" {
		return declaration
	}
	return declaration + " COMMENT " + literal(comment)
}

// readStorageTable reads the columns from the server and not from a cache, since other processes alter the table too.
func (t *Target) readStorageTable(ctx context.Context, view sink.View) (*storageTable, error) {
	var fields [][]string
	err := t.one(ctx, t.columnsSQL("table = "+literal(storageName(view))), new(string), new(string), &fields)
	if err != nil {
		return nil, err
	}
	columns := parseColumns(fields)
	if harm := (described{columns: columns}).harm(); harm != "" {
		// To follow a shape now would put the column back without its values.
		return nil, fmt.Errorf("%s was altered by hand: %s: the analytics role makes it again, as does "+
			"`shardstream setup`", t.table(storageName(view)), harm)
	}
	return t.storageTableOf(view, columns)
}

func (t *Target) storageTableOf(view sink.View, columns []describedColumn) (*storageTable, error) {
	st, err := newStorageTable(view)
	if err != nil {
		return nil, err
	}
	st.recorded = recordedTypes(columns)
	identity := map[int]string{}
	for _, stored := range columns {
		if number, ok := strings.CutPrefix(stored.name, revisionPrefix); ok {
			st.revision, _ = strconv.Atoi(number)
		}
		if stored.name == storedName(localName) {
			st.columns, st.key.local = append(st.columns, localColumn()), true
		}
		name, copied := sourceName(stored.name)
		if !copied {
			continue
		}
		comment, marked := strings.CutSuffix(stored.comment, chosenComment)
		c := column{name: name, key: stored.key, chosen: marked || st.spec.Types[name] != ""}
		if c.typ, err = parseType(stored.typ); err != nil {
			return nil, fmt.Errorf("%w: column %q of %s was altered by hand: run `shardstream rebuild analytics`: %w",
				managed.ErrUnusable, name, view.Name, err)
		}
		if rank, err := strconv.Atoi(strings.TrimPrefix(comment, identityComment)); err == nil && c.key {
			c.identity, identity[rank] = true, name
		}
		st.columns = append(st.columns, c)
	}
	for rank := 0; identity[rank] != ""; rank++ {
		st.key.names = append(st.key.names, identity[rank])
	}
	if len(st.key.names) == 0 {
		return nil, fmt.Errorf("table %s is gone from ClickHouse: the analytics role makes it again, as does "+
			"`shardstream setup`",
			t.table(storageName(view)))
	}
	st.key.nullable = st.key.local && st.identityColumns()[0].typ.nullable
	return st, nil
}
