package newshard

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/starter"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// Loaded is a table whose rows were copied.
type Loaded struct {
	Table string `json:"table"`
	From  string `json:"from"`
	Rows  int64  `json:"rows"`
}

// table is one of the application's.
type table struct {
	Schema, Relation string
	Partitioned      bool
	// Refers is set if it has a foreign key.
	Refers bool
	// Columns are those that take a value, sorted by name.
	Columns []string
}

func (t table) name() string { return config.TableName(t.Schema, t.Relation) }

// rowsSQL names the table's rows, without those of tables that inherit from it.
func (t table) rowsSQL() string {
	if t.Partitioned {
		return pg.Ident(t.Schema, t.Relation)
	}
	return "ONLY " + pg.Ident(t.Schema, t.Relation)
}

// copiedSQL is a condition on a catalogue's row o, whose schema is the pg_namespace row in scope. It holds for what
// pg_dump is to copy: not Postgres's, a pipeline's or an extension's, and not in one of the tenants' schemas in $1.
const copiedSQL = source.ApplicationSchemaSQL + ` AND nspname <> ALL (coalesce($1::name[], '{}'))
	AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = o.tableoid AND objid = o.oid AND deptype = 'e')`

func (n *initializer) readTables(ctx context.Context, shard string) ([]table, error) {
	tables, err := pg.All[table](ctx, n.sessions[shard], `
		SELECT nspname::text, relname::text, relkind = 'p',
			EXISTS (SELECT FROM pg_constraint WHERE conrelid = o.oid AND contype = 'f'), array(
			SELECT attname::text FROM pg_attribute
			WHERE attrelid = o.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attname)
		FROM pg_class o JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relkind IN ('r', 'p') AND NOT relispartition AND `+copiedSQL+` ORDER BY nspname, relname`, n.tenants)
	return tables, blame.On("shard "+shard, err)
}

// origin names the shard that a table's rows are copied from, or is empty if the table starts empty. A migration tool
// that found its own table empty would run every migration again.
func (n *initializer) origin(t table) string {
	switch entry, _ := n.Config.Table(t.name()); {
	case entry.Reference != "" && entry.Reference != n.New:
		return entry.Reference
	case entry.Reference != "", starter.IsMigrations(t.Relation) && !n.isSharded(t) && !t.Refers:
		return n.From
	}
	return ""
}

func (n *initializer) isSharded(t table) bool {
	return slices.ContainsFunc(n.catalogue[t.name()], func(s *source.Shape) bool { return s.Kind == schema.Sharded })
}

func (n *initializer) hasRows(ctx context.Context, shard string, t table) (bool, error) {
	found, err := pg.Value[bool](ctx, n.sessions[shard], "SELECT EXISTS (SELECT FROM "+t.rowsSQL()+")")
	return found, blame.On("shard "+shard+", table "+t.name(), err)
}

func (n *initializer) loadRows(ctx context.Context, tables []table) error {
	for _, t := range tables {
		from := n.origin(t)
		if from == "" || len(t.Columns) == 0 {
			continue
		}
		n.report("loading "+t.name(), 0)
		rows, err := n.copyRows(ctx, from, t)
		if err != nil {
			return fmt.Errorf("copy table %s from %s to %s: %w", t.name(), from, n.New, pg.WithoutValues(err))
		}
		n.Loaded = append(n.Loaded, Loaded{t.name(), from, rows})
	}
	return nil
}

// copyRows pipes one COPY into another.
func (n *initializer) copyRows(ctx context.Context, from string, t table) (int64, error) {
	columns := pg.Idents(t.Columns)
	reader, writer := io.Pipe()
	var reading errgroup.Group
	reading.Go(func() error {
		_, err := n.sessions[from].PgConn().CopyTo(ctx, writer,
			fmt.Sprintf("COPY (SELECT %s FROM %s) TO STDOUT", columns, t.rowsSQL()))
		writer.CloseWithError(err)
		return err
	})
	tag, err := n.sessions[n.New].PgConn().CopyFrom(ctx, reader,
		fmt.Sprintf("COPY %s (%s) FROM STDIN", pg.Ident(t.Schema, t.Relation), columns))
	reader.Close()
	if failed := reading.Wait(); failed != nil && !errors.Is(failed, io.ErrClosedPipe) {
		return 0, failed
	}
	return tag.RowsAffected(), err
}

func tableNames(tables []table) string { return lists.Abridged(lists.Map(tables, table.name)) }
