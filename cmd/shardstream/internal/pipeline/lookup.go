package pipeline

import (
	"github.com/shardstream/shardstream/gsi/lookup"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/shardkey"
)

// Finder answers lookups from the index stores, under the placement that the watcher holds.
func (p *Pipeline) Finder(placement *control.Watcher) *lookup.Finder {
	return lookup.NewFinder(p.Config, p.StoresNamed(""), p.Shards, p.Kafka, placement)
}

// KeyPrinter judges the shard keys that a caller gives.
func (p *Pipeline) KeyPrinter() *shardkey.Printer { return shardkey.NewPrinter(p.Config, p.Shards) }

// StoresNamed gives the index stores among the targets that TargetsNamed picks.
func (p *Pipeline) StoresNamed(name string) (stores []*store.Store) {
	for _, target := range p.TargetsNamed(name) {
		if indexes, ok := target.(*store.Store); ok {
			stores = append(stores, indexes)
		}
	}
	return stores
}
