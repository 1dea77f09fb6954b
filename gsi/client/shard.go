package client

import (
	"context"
	"errors"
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
func ShardsFromFile(path string) (map[string]Shard, error) {
	cfg, err := config.Load(path)
	if err != nil {
		return nil, err
	}
	shards := map[string]Shard{}
	for name, shard := range cfg.Shards {
		shards[name] = Shard{URL: shard.URL, Replicas: shard.Replicas}
	}
	return shards, nil
}

// pools are a shard's connections.
type pools struct {
	primary  *pgxpool.Pool
	replicas []*replica
	turn     atomic.Uint32
}

func (p *pools) open(shard Shard, configure func(*pgxpool.Config)) error {
	for i, url := range append([]string{shard.URL}, shard.Replicas...) {
		cfg, err := pgxpool.ParseConfig(url)
		if err != nil {
			return errors.New("a Postgres URL does not parse") // the library's error may quote it
		}
		if configure != nil {
			configure(cfg)
		}
		pool, err := pgxpool.NewWithConfig(context.Background(), cfg)
		switch {
		case err != nil:
			return err
		case i == 0:
			p.primary = pool
		default:
			p.replicas = append(p.replicas, &replica{Pool: pool})
		}
	}
	return nil
}

func (p *pools) close() {
	if p.primary != nil {
		p.primary.Close()
	}
	for _, replica := range p.replicas {
		replica.Close()
	}
}
