package client

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/schema"
)

// Token names a write. Its String can be kept in a cookie.
type Token = schema.Token

// ParseToken undoes Token.String.
func ParseToken(text string) (Token, error) { return schema.ParseToken(text) }

// Querier is a pgx pool or connection.
type Querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// TakeToken covers all that a shard has committed. Call it after the commit, on the primary.
func TakeToken(ctx context.Context, shard string, db Querier) (Token, error) {
	// pg_current_wal_lsn() would miss a commit under synchronous_commit=off.
	var lsn int64
	if err := db.QueryRow(ctx, `SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint`).Scan(&lsn); err != nil {
		return Token{}, err
	}
	return Token{Shard: shard, LSN: schema.LSN(lsn)}, nil
}
