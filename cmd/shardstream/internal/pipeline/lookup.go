package pipeline

import (
	"github.com/shardstream/shardstream/gsi/lookup"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/control"
)

// Finder answers lookups from the index stores among the targets, under the placement that the watcher holds.
func (p *Pipeline) Finder(placement *control.Watcher) *lookup.Finder {
	var stores []*store.Store
	for _, target := range p.Targets {
		if indexes, ok := target.(*store.Store); ok {
			stores = append(stores, indexes)
		}
	}
	return lookup.NewFinder(p.Config, stores, p.Shards, placement)
}
