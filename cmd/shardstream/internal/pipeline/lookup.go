package pipeline

import (
	"github.com/shardstream/shardstream/gsi"
	"github.com/shardstream/shardstream/internal/control"
)

// Finder answers lookups from the index stores among the targets, under the placement that the watcher holds.
func (p *Pipeline) Finder(placement *control.Watcher) *gsi.Finder {
	var stores []*gsi.Store
	for _, target := range p.Targets {
		if indexes, ok := target.(*gsi.Store); ok {
			stores = append(stores, indexes)
		}
	}
	return gsi.NewFinder(p.Config, stores, p.Shards, placement)
}
