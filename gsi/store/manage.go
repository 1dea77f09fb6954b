package store

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

func (s *Store) steps(sql string) []managed.Step { return []managed.Step{managed.SQLStep(s.db, sql)} }

// Prepare implements managed.Target.
func (s *Store) Prepare(ctx context.Context) ([]managed.Step, error) {
	encoding, err := pg.Value[string](ctx, s.db, `SELECT current_setting('server_encoding')`)
	if err != nil {
		return nil, pg.Unreachable(err)
	}
	if encoding != "UTF8" {
		return nil, fmt.Errorf(
			"the database's encoding is %s, which cannot hold every key: create it with ENCODING 'UTF8'", encoding)
	}
	if err := s.schema.RequireNoRestore(ctx, s.db); err != nil {
		return nil, err
	}
	pending, err := s.schema.PlanRepair(ctx, s.db, ownTables...)
	if err == nil && pending == "" {
		pending, err = s.dropUnrecordedSQL(ctx)
	}
	if err != nil || pending == "" {
		return nil, err
	}
	return s.steps(pending), nil
}

// Create implements managed.Target.
func (s *Store) Create(view sink.View, shapes []*schema.Table) ([]managed.Step, error) {
	d, err := index.Parse(view)
	if err != nil {
		return nil, err
	}
	claims := claimsOpen
	if view.Generation > 1 {
		claims = claimsAwaited
	}
	steps := s.steps(s.createTablesSQL(view, d, shapes) + fmt.Sprintf("INSERT INTO %s.indexes VALUES (%s, %s, '%s')",
		pg.Ident(s.schema.Name), pg.Literal(view.Nonce), viewLiteral(view), claims))
	if d.HasClaims() {
		steps = append(steps, s.trustNewClaimsStep(view))
	}
	return steps, nil
}

// createTablesSQL makes an index's tables, and the marker of its entries. The columns of the entries are those of
// index.Match, after the three that tell a sweep which change wrote the entry.
func (s *Store) createTablesSQL(view sink.View, d *index.Definition, shapes []*schema.Table) string {
	t := s.tablesOf(view)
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
`, t.entries)
	if anyKeyOnly(shapes) {
		sql += s.createIDIndexSQL(view, "") + ";\n"
	}
	if d.HasClaims() {
		sql += "CREATE TABLE IF NOT EXISTS " + t.claims + claimsColumns + ";\n" +
			"CREATE TABLE " + t.duplicates + " (key text COLLATE \"C\" PRIMARY KEY);\n"
	}
	return sql + t.markEntriesSQL() + ";\n"
}

// Update implements managed.Target.
func (s *Store) Update(view sink.View) []managed.Step {
	return s.steps(s.schema.SQL(`UPDATE {schema}.indexes SET view = `) + viewLiteral(view) +
		" WHERE nonce = " + pg.Literal(view.Nonce))
}

// Drop implements managed.Target.
func (s *Store) Drop(view sink.View) (steps []managed.Step) {
	t := s.tablesOf(view)
	dropped := t.entries
	if d, err := index.Parse(view); err == nil && d.HasClaims() {
		// This is the order in which a batch locks them, so the two cannot deadlock.
		dropped = t.claims + ", " + t.entries + ", " + t.duplicates
		if !view.Serving {
			steps = append(steps, s.transferStep(view.Name))
		}
	}
	forget := s.schema.SQL(`DELETE FROM {schema}.indexes WHERE nonce = `) + pg.Literal(view.Nonce)
	return append(steps, s.steps(forget+";\nDROP TABLE IF EXISTS "+dropped)...)
}

// Destroy implements managed.Target.
func (s *Store) Destroy() []managed.Step { return s.steps(s.schema.Drop()) }

func viewLiteral(view sink.View) string {
	data, _ := json.Marshal(view) // only Spec could fail, and Define has marshalled that
	return pg.Literal(string(data))
}
