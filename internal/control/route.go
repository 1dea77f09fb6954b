package control

import (
	"context"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/shardkey"
)

// Route is where one shard key is read and written. Both are nil if the placement does not place it.
type Route struct {
	// Key is as Postgres prints it.
	Key   string  `json:"key"`
	Read  *string `json:"read"`
	Write *string `json:"write"`
}

// Route places keys as a caller spells them, all under one epoch. The error is a blame.Usage for a key that no row can
// have, or that is not of the kind that the placement takes.
func (w *Watcher) Route(ctx context.Context, printer *shardkey.Printer, keys []string) ([]Route, int64, error) {
	keys, err := printer.Print(ctx, keys, w.Placement().KeyType())
	if doubt := w.Doubt(); doubt != nil {
		return nil, 0, doubt
	} else if err != nil {
		return nil, 0, err
	}
	p := w.Placement() // read after Doubt, which may have ended meanwhile
	routes := make([]Route, len(keys))
	for i, key := range keys {
		if err := p.CheckKey(key); err != nil {
			return nil, 0, blame.Usage(err.Error())
		}
		routes[i].Key = key
		if read, placed := p.ReadOwner(key); placed {
			write, _ := p.WriteOwner(key)
			routes[i].Read, routes[i].Write = &read, &write
		}
	}
	return routes, p.Epoch, nil
}
