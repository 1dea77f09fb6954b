package client

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shardstream/shardstream/internal/config"
)

// Shard is how the application reaches one shard. The API never gives out URLs.
type Shard struct {
	URL string
	// Replicas are physical standbys.
	Replicas []string
}

// ShardsFromFile reads the shards of a pipeline's configuration.
// It needs only the environment variables that the shards' section uses, and so no other server's credentials.
// The URLs are the file's. Set those variables to the application's logins, since the pipeline's can do much more.
func ShardsFromFile(path string) (map[string]Shard, error) {
	configured, err := config.LoadShards(path)
	if err != nil {
		return nil, err
	}
	shards := map[string]Shard{}
	for name, shard := range configured {
		shards[name] = Shard{URL: shard.URL, Replicas: shard.Replicas}
	}
	return shards, nil
}

// pools are a shard's connections.
type pools struct {
	primary  *pgxpool.Pool
	replicas []*replica
	// turn rotates the replica that is tried first.
	turn atomic.Uint32
}

// openShards adds each pool to r.opened as it goes, so that Close can undo a partial success.
func (r *Router) openShards(o RouterOptions) error {
	for name, shard := range o.Shards {
		var servers []*replica
		for _, url := range append([]string{shard.URL}, shard.Replicas...) {
			pool, err := openPool(url, o.Configure)
			if err != nil {
				return fmt.Errorf("shard %s: %w", name, err)
			}
			r.opened, servers = append(r.opened, pool), append(servers, &replica{Pool: pool})
		}
		r.shards[name] = &pools{primary: servers[0].Pool, replicas: servers[1:]}
	}
	return nil
}

func openPool(url string, configure func(*pgxpool.Config)) (*pgxpool.Pool, error) {
	cfg, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, errors.New("a Postgres URL does not parse") // pgx's error may quote the password
	}
	if configure != nil {
		configure(cfg)
	}
	return pgxpool.NewWithConfig(context.Background(), cfg)
}
