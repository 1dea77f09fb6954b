package pipeline

import (
	"github.com/shardstream/shardstream/gsi"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/managed"
)

// TEMPORARY
func openStores(cfg *config.Config, _ source.Shards) (targets []managed.Target, err error) {
	for _, name := range cfg.StoreNames() {
		store, err := gsi.OpenStore(cfg, name)
		if err != nil {
			return targets, err
		}
		targets = append(targets, store)
	}
	return targets, nil
}
