package pg

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/internal/lists"
)

// Schema is a Postgres schema that the pipeline owns, under numbered migrations.
// They are plain SQL, so that `setup --dry-run` can hand them to a DBA.
type Schema struct {
	Name string
	// Open, if set, names a second schema, for the objects that other roles may use. Migrations refer to it as {open}.
	Open string
	// Migrations[i] upgrades the schema from format i to i+1, where 0 means that it does not exist. A released
	// migration must never change what it does.
	Migrations []string
}

// SQL puts the schema's quoted name in place of each {schema}.
func (s Schema) SQL(text string) string { return strings.ReplaceAll(text, "{schema}", Ident(s.Name)) }

// On returns a Querier that passes each statement through SQL and runs it on db.
// The text of a statement must not hold names or values from users, since those could contain "{schema}".
func (s Schema) On(db Querier) Querier { return inSchema{s, db} }

type inSchema struct {
	schema Schema
	db     Querier
}

func (q inSchema) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return q.db.Exec(ctx, q.schema.SQL(sql), args...)
}

func (q inSchema) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return q.db.Query(ctx, q.schema.SQL(sql), args...)
}

func (q inSchema) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return q.db.QueryRow(ctx, q.schema.SQL(sql), args...)
}

// Version returns the format that the schema has, which is 0 if it does not exist.
func (s Schema) Version(ctx context.Context, db Querier) (int, error) {
	version, err := Value[int](ctx, s.On(db), `SELECT version FROM {schema}.format`)
	if version > len(s.Migrations) {
		err = fmt.Errorf("schema %s has format %d and this build knows %d: upgrade shardstream",
			s.Name, version, len(s.Migrations))
	}
	return version, IgnoreMissing(err)
}

// Pending returns the SQL that brings the schema up to date, or "" if it already is.
func (s Schema) Pending(ctx context.Context, db Querier) (string, error) {
	version, err := s.Version(ctx, db)
	if err != nil || version == len(s.Migrations) {
		return "", err
	}
	return s.upgradeSQL(version), nil
}

// Create returns the SQL that makes the schema in its latest format, where it does not exist.
func (s Schema) Create() string { return s.upgradeSQL(0) }

func (s Schema) upgradeSQL(version int) string {
	var sql []string
	if version == 0 {
		sql = append(sql, "CREATE SCHEMA IF NOT EXISTS {schema};",
			"CREATE TABLE {schema}.format (version integer PRIMARY KEY);",
			"INSERT INTO {schema}.format VALUES (0);")
	}
	sql = append(sql, lists.Map(s.Migrations[version:], strings.TrimSpace)...)
	sql = append(sql, fmt.Sprintf("UPDATE {schema}.format SET version = %d;", len(s.Migrations)))
	return strings.ReplaceAll(s.SQL(strings.Join(sql, "\n")), "{open}", Ident(s.Open))
}

// Drop returns the SQL that removes the schema and everything in it.
func (s Schema) Drop() string {
	names := []string{s.Name}
	if s.Open != "" {
		names = append(names, s.Open)
	}
	return "DROP SCHEMA IF EXISTS " + Idents(names) + " CASCADE"
}

// Plan is Pending for a caller that is going to run the SQL: it also checks that the role may.
func (s Schema) Plan(ctx context.Context, db Querier) (string, error) {
	pending, err := s.Pending(ctx, db)
	if pending == "" {
		return "", err
	}
	grant, err := Value[string](ctx, db, `
		SELECT format('GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user)
		WHERE NOT has_database_privilege(current_database(), 'CREATE')`)
	if err == nil {
		return "", fmt.Errorf("this role cannot create schema %s: %s", s.Name, grant)
	}
	return pending, IgnoreNoRows(err)
}
