package setup

import (
	"context"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/internal/pg"
)

// probe runs one statement on a connection of its own, which starts with the given settings.
func probe(ctx context.Context, url string, settings map[string]string, sql string) ([]*pgconn.Result, error) {
	cfg, err := pg.Config(url, settings)
	if err != nil {
		return nil, err
	}
	conn, err := pgconn.ConnectConfig(ctx, &cfg.ConnConfig.Config)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	return conn.Exec(ctx, sql).ReadAll()
}
