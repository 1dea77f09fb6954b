package gsi

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

func (s *Store) steps(sql string) []sink.Step { return []sink.Step{sink.SQLStep(s.db, sql)} }

// Prepare implements sink.Managed.
func (s *Store) Prepare(ctx context.Context) ([]sink.Step, error) {
	var encoding string
	if err := s.db.QueryRow(ctx, `SELECT current_setting('server_encoding')`).Scan(&encoding); err != nil {
		return nil, pg.Unreachable(err)
	}
	if encoding != "UTF8" {
		return nil, fmt.Errorf("the database's encoding is %s, which cannot hold every key: create it with ENCODING 'UTF8'", encoding)
	}
	pending, err := s.schema.Plan(ctx, s.db)
	if pending == "" {
		return nil, err
	}
	return s.steps(pending), nil
}

// Keeps implements sink.Managed.
func (s *Store) Keeps(table string) bool {
	for _, index := range s.config.GSI.Indexes {
		if index.Table == table {
			return slices.Contains(s.config.ActiveStores(), s.name)
		}
	}
	return false
}

// Plan implements sink.Managed.
func (s *Store) Plan(_ context.Context, shapes map[string][]*schema.Table) ([]sink.View, error) {
	stores := s.config.ActiveStores()
	if !slices.Contains(stores, s.name) {
		return nil, nil
	}
	var views []sink.View
	for _, name := range s.config.IndexNames() {
		index := s.config.GSI.Indexes[name]
		if _, asked := shapes[index.Table]; !asked {
			continue
		}
		columns := slices.Concat(index.Columns, index.Include)
		for n, column := range columns {
			lacks := func(table *schema.Table) bool { return table.Find(column) < 0 }
			has := func(table *schema.Table) bool { return !lacks(table) }
			// An included column may still be on its way to some shards.
			if !slices.ContainsFunc(shapes[index.Table], has) || n < len(index.Columns) && slices.ContainsFunc(shapes[index.Table], lacks) {
				return nil, fmt.Errorf("index %s: table %s has no captured column %q on every shard: correct the name, or add the column first "+
					"(generated columns are captured from Postgres 18)", name, index.Table, column)
			}
		}
		recorded := specOf(index)
		recorded.Store, recorded.Stores = s.name, stores
		data, err := json.Marshal(recorded)
		if err != nil {
			return nil, err
		}
		views = append(views, sink.View{
			Name: name, Table: index.Table, Columns: columns, Spec: data, Keying: sink.KeyingOf(shapes[index.Table]),
		})
	}
	return views, nil
}

// Create implements sink.Managed. An entry's id is the row's identity, or for a long one its hash.
func (s *Store) Create(view sink.View, shapes []*schema.Table) ([]sink.Step, error) {
	d, err := define(view)
	if err != nil {
		return nil, err
	}
	sql := fmt.Sprintf(`CREATE TABLE %s (
    version   bigint   NOT NULL,
    part      smallint NOT NULL,
    source    text     NOT NULL,
    key       text     COLLATE "C",
    id        text     COLLATE "C",
    shard_key text     NOT NULL,
    entry     text     NOT NULL,
    long_id   text,
    PRIMARY KEY (key, id)
) WITH (fillfactor = 90);
`, s.entries(view))
	if slices.ContainsFunc(shapes, func(table *schema.Table) bool { return table.KeyOnly }) {
		sql += s.createIDIndex(view) + ";\n"
	}
	if d.Unique {
		sql += s.createClaims(view) + ";\nCREATE TABLE " + s.duplicates(view) + " (key text COLLATE \"C\" PRIMARY KEY);\n"
	}
	claims := claimsOpen
	if view.Generation > 1 {
		claims = claimsAwaited
	}
	return s.steps(sql + fmt.Sprintf("INSERT INTO %s.indexes VALUES (%s, %s, '%s')", pg.Ident(s.schema.Name), pg.Literal(view.Nonce), viewLiteral(view), claims)), nil
}

// Update implements sink.Managed.
func (s *Store) Update(view sink.View) []sink.Step {
	return s.steps(s.schema.SQL(`UPDATE {schema}.indexes SET view = `) + viewLiteral(view) + " WHERE nonce = " + pg.Literal(view.Nonce))
}

// Drop implements sink.Managed.
func (s *Store) Drop(view sink.View) (steps []sink.Step) {
	tables := s.entries(view)
	if d, err := define(view); err == nil && d.Unique {
		// The order is that in which a batch locks them.
		if tables = s.claims(view) + ", " + tables + ", " + s.duplicates(view); !view.Serving {
			steps = append(steps, s.handOverStep(view.Name))
		}
	}
	return append(steps, s.steps(s.schema.SQL(`DELETE FROM {schema}.indexes WHERE nonce = `)+pg.Literal(view.Nonce)+";\nDROP TABLE IF EXISTS "+tables)...)
}

// Destroy implements sink.Managed.
func (s *Store) Destroy() []sink.Step { return s.steps(s.schema.Drop()) }

// Settle implements sink.Managed. Entries are visible with their checkpoint.
func (s *Store) Settle(context.Context) error { return nil }

// DeadLetters implements sink.Managed. A store can hold any row's entry.
func (s *Store) DeadLetters(context.Context, int) ([]sink.DeadLetter, int, error) { return nil, 0, nil }
