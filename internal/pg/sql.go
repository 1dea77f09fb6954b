package pg

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/internal/lists"
)

// The SQLSTATEs that the pipeline acts on.
const (
	UndefinedSchema       = "3F000"
	UndefinedTable        = "42P01"
	UndefinedColumn       = "42703"
	CachedPlanChanged     = "0A000"
	UndefinedFile         = "58P01"
	LockNotAvailable      = "55P03"
	ObjectInUse           = "55006"
	InsufficientPrivilege = "42501"
)

// ErrNotSetUp is wrapped at the end of every error that running setup would fix.
var ErrNotSetUp = errors.New("run `shardstream setup`")

// Is tells whether the server answered with one of the SQLSTATEs.
func Is(err error, codes ...string) bool {
	answer, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(codes, answer.Code)
}

// Missing tells whether a statement failed for lack of a schema or table.
func Missing(err error) bool { return Is(err, UndefinedSchema, UndefinedTable) }

// IgnoreMissing returns nil if a statement failed for lack of a schema or table, and otherwise its error.
func IgnoreMissing(err error) error {
	if Missing(err) {
		return nil
	}
	return err
}

// IgnoreNoRows returns nil if Value or One found no row, and otherwise their error.
func IgnoreNoRows(err error) error {
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	return err
}

// Ident quotes a name, or joins and quotes the parts of a qualified one.
func Ident(parts ...string) string { return pgx.Identifier(parts).Sanitize() }

// Idents quotes names into a comma-separated list.
func Idents(names []string) string {
	return lists.Join(names, ", ", func(name string) string { return Ident(name) })
}

// IdentsOf is Idents for the columns of a row, whose name needs no quotes.
func IdentsOf(row string, columns []string) string {
	return lists.Join(columns, ", ", func(name string) string { return row + "." + Ident(name) })
}

// TextsOf is an SQL array of the texts of a row's columns.
func TextsOf(row string, columns []string) string {
	texts := lists.Join(columns, ", ", func(name string) string { return row + "." + Ident(name) + "::text" })
	return "ARRAY[" + texts + "]"
}

// Literal quotes text for statements that take no parameters. It relies on standard_conforming_strings.
func Literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// Literals quotes each text as Literal does, and joins them with a separator.
func Literals(texts []string, separator string) string { return lists.Join(texts, separator, Literal) }

// Exec runs a statement whose command tag is of no interest.
func Exec(ctx context.Context, db Querier, sql string, args ...any) error {
	_, err := db.Exec(ctx, sql, args...)
	return err
}

// Value runs a query of one column and returns its first row. With no row, the error is pgx.ErrNoRows.
func Value[T any](ctx context.Context, db Querier, sql string, args ...any) (value T, err error) {
	err = db.QueryRow(ctx, sql, args...).Scan(&value)
	return value, err
}

// One scans a query's first row into the fields of a T, in order. With no row, the error is pgx.ErrNoRows.
func One[T any](ctx context.Context, db Querier, sql string, args ...any) (T, error) {
	rows, _ := db.Query(ctx, sql, args...) // the rows return the same error
	return pgx.CollectOneRow(rows, pgx.RowToStructByPos[T])
}

// All runs a query and scans each row into a T, field by field in order.
func All[T any](ctx context.Context, db Querier, sql string, args ...any) ([]T, error) {
	rows, _ := db.Query(ctx, sql, args...) // the error comes again from the rows
	return pgx.CollectRows(rows, pgx.RowToStructByPos[T])
}

// Column runs a query of one column.
func Column[T any](ctx context.Context, db Querier, sql string, args ...any) ([]T, error) {
	rows, _ := db.Query(ctx, sql, args...)
	return pgx.CollectRows(rows, pgx.RowTo[T])
}

// IsDataException tells whether a statement failed because of a value, such as text that is no valid integer.
func IsDataException(err error) bool {
	answer, ok := errors.AsType[*pgconn.PgError](err)
	return ok && strings.HasPrefix(answer.Code, "22")
}

// WithoutValues replaces the message of a data exception. That message quotes the value, which must stay out of logs.
func WithoutValues(err error) error {
	if answer, _ := errors.AsType[*pgconn.PgError](err); IsDataException(err) {
		return &pgconn.PgError{
			Severity: answer.Severity, Code: answer.Code, Message: "a value does not fit its column's type",
		}
	}
	return err
}

// NotSetUp adds the fix to an error about a missing schema or table of the pipeline's own.
func NotSetUp(err error) error {
	if Missing(err) {
		return fmt.Errorf("%w: %w", err, ErrNotSetUp)
	}
	return err
}
