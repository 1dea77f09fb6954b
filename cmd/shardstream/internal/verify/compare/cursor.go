package compare

import (
	"maps"
	"reflect"

	"github.com/shardstream/shardstream/internal/source"
)

// Cursor is how far the walk of one view has got. It is stored as JSON, and its size does not depend on the number of
// rows. The zero value is the start.
type Cursor struct {
	// Shards is by the shard's name. It is dropped once all are read.
	Shards map[string]ShardCursor `json:"shards,omitempty"`
	// Paging is set once the shards are read. Page is then the view's own cursor, and Paged counts its items so far.
	Paging bool   `json:"paging,omitempty"`
	Page   string `json:"page,omitempty"`
	Paged  int64  `json:"paged,omitempty"`
	Done   bool   `json:"done,omitempty"`
}

// ShardCursor is a place among a table's relations on one shard.
type ShardCursor struct {
	// Tenant names the relation that Scan is in, if each tenant has one. Those that sort before it have been read.
	Tenant string            `json:"tenant,omitempty"`
	Scan   source.ScanCursor `json:"scan"`
	// Fraction is about how much has been read, from 0 to 1.
	Fraction float64 `json:"fraction"`
	Done     bool    `json:"done,omitempty"`
}

// Abreast tells whether two views need the same rows of the shards next, so that one read serves both.
func (c Cursor) Abreast(other Cursor) bool {
	return c.Paging == other.Paging && reflect.DeepEqual(c.Shards, other.Shards)
}

// ShardsRead is about how much of the shards' rows has been read, from 0 to 1.
func (c Cursor) ShardsRead() (fraction float64) {
	if c.Paging {
		return 1
	}
	for _, shard := range c.Shards {
		fraction += shard.Fraction / float64(len(c.Shards))
	}
	return fraction
}

// of gives a copy of one shard's place, which the caller may advance.
func (c Cursor) of(shard string) ShardCursor {
	place := c.Shards[shard]
	place.Scan.Leaves = maps.Clone(place.Scan.Leaves)
	return place
}
