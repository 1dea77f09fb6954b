package gsi

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

func (s *Store) steps(sql string) []managed.Step { return []managed.Step{managed.SQLStep(s.db, sql)} }

// Prepare implements managed.Target.
func (s *Store) Prepare(ctx context.Context) ([]managed.Step, error) {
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

// Wanted implements managed.Target. A store that is being emptied has no index.
func (s *Store) Wanted(table string) (indexes []string, exact bool) {
	for _, name := range s.config.IndexNames() {
		if s.config.GSI.Indexes[name].Table == table && slices.Contains(s.config.ActiveStores(), s.name) {
			indexes = append(indexes, name)
		}
	}
	return indexes, true
}

// Define implements managed.Target.
func (s *Store) Define(_ context.Context, view *sink.View, shapes []*schema.Table) (err error) {
	index := s.config.GSI.Indexes[view.Name]
	view.Columns = slices.Concat(index.Columns, index.Include)
	for n, column := range view.Columns {
		lacks := func(table *schema.Table) bool { return table.Find(column) < 0 }
		has := func(table *schema.Table) bool { return !lacks(table) }
		// An included column may still be on its way to some shards.
		if !slices.ContainsFunc(shapes, has) || n < len(index.Columns) && slices.ContainsFunc(shapes, lacks) {
			return fmt.Errorf("index %s: table %s has no captured column %q on every shard: correct the name, or add the column first "+
				"(generated columns are captured from Postgres 18)", view.Name, index.Table, column)
		}
	}
	recorded := specOf(index)
	recorded.Store, recorded.Stores = s.name, s.config.ActiveStores()
	view.Spec, err = json.Marshal(recorded)
	return err
}

// Create implements managed.Target. An entry's id is the row's identity, or for a long one its hash.
func (s *Store) Create(view sink.View, shapes []*schema.Table) ([]managed.Step, error) {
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

// Update implements managed.Target.
func (s *Store) Update(view sink.View) []managed.Step {
	return s.steps(s.schema.SQL(`UPDATE {schema}.indexes SET view = `) + viewLiteral(view) + " WHERE nonce = " + pg.Literal(view.Nonce))
}

// Drop implements managed.Target.
func (s *Store) Drop(view sink.View) (steps []managed.Step) {
	tables := s.entries(view)
	if d, err := define(view); err == nil && d.Unique {
		// The order is that in which a batch locks them.
		if tables = s.claims(view) + ", " + tables + ", " + s.duplicates(view); !view.Serving {
			steps = append(steps, s.handOverStep(view.Name))
		}
	}
	return append(steps, s.steps(s.schema.SQL(`DELETE FROM {schema}.indexes WHERE nonce = `)+pg.Literal(view.Nonce)+";\nDROP TABLE IF EXISTS "+tables)...)
}

// Destroy implements managed.Target.
func (s *Store) Destroy() []managed.Step { return s.steps(s.schema.Drop()) }
