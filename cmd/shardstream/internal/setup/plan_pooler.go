package setup

import (
	"context"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/internal/pg"
)

// checkPoolers finds a connection pooler that has passed all other checks. Such a pooler drops the settings that a
// connection starts with, and the text of values and the safety of backfills depend on those.
func (p planner) checkPoolers(ctx context.Context, plan *Plan) {
	const marker = "shardstream_pooler_probe"
	urls := databaseURLs(p.Config)
	var probing sync.WaitGroup
	for _, server := range plan.Servers {
		if url := urls[server.Name]; url != "" && len(server.Problems) == 0 {
			probing.Go(func() {
				// The server's own checks report a failure to connect.
				results, err := probe(ctx, url, map[string]string{"search_path": marker}, "SHOW search_path")
				if err == nil && string(results[0].Rows[0][0]) != marker {
					server.block("its connections lose their settings on the way: " +
						"connect to Postgres directly, not through a pooler")
				}
			})
		}
	}
	probing.Wait()
}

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
