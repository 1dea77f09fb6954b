package admin

import (
	"context"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shardstream/shardstream/internal/pg"
)

// flagPoolers finds a pooler that lets everything else pass. It drops the settings that a connection
// starts with, on which the text of values and the safety of backfills depend.
func (p *Pipeline) flagPoolers(ctx context.Context, plan *Plan) {
	urls := p.databaseURLs()
	each(plan.Servers, func(server *ServerPlan) struct{} {
		if url := urls[server.Name]; url != "" && len(server.Problems) == 0 && dropsSettings(ctx, url) {
			server.problem("its connections lose their settings on the way: connect to Postgres directly, not through a pooler")
		}
		return struct{}{}
	})
}

// dropsSettings is false if it cannot tell, since the server's own checks report a failure to connect.
func dropsSettings(ctx context.Context, url string) bool {
	const probe = "shardstream_pooler_probe"
	cfg, err := pg.Config(url, map[string]string{"search_path": probe})
	if err != nil {
		return false
	}
	conn, err := pgconn.ConnectConfig(ctx, &cfg.ConnConfig.Config)
	if err != nil {
		return false
	}
	defer conn.Close(ctx)
	results, err := conn.Exec(ctx, "SHOW search_path").ReadAll()
	return err == nil && string(results[0].Rows[0][0]) != probe
}
