package reshard

import (
	"fmt"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// maxListedKeys is the most keys that a backfill names. Every checkpoint carries the list while it is open.
const maxListedKeys = 100

// course is what a move's two placements imply.
type course struct {
	units []placement.Unit
	// keys lists the moving keys if they are few, so that an index can find their rows.
	keys []string
	// shards are those that give or take keys, by name, and peers the other ends of each one's units.
	shards source.Shards
	peers  map[string][]string
	// tables is empty until the first look.
	tables inventory
}

func (r *Resharder) course(p *control.Placement) (*course, error) {
	c := &course{units: p.Units(), shards: source.Shards{}, peers: map[string][]string{}, tables: inventory{}}
	if keys, all := p.Keys(); all && len(keys) <= maxListedKeys {
		c.keys = keys
	}
	for _, unit := range c.units {
		for name, peer := range map[string]string{unit.From: unit.To, unit.To: unit.From} {
			if c.shards[name] = r.Shards[name]; c.shards[name] == nil {
				return nil, fmt.Errorf("the move involves shard %s, which this configuration lacks", name)
			}
			c.tables[name] = &shardTables{}
			if !slices.Contains(c.peers[name], peer) {
				c.peers[name] = append(c.peers[name], peer)
			}
		}
	}
	return c, nil
}

func (c *course) names() []string { return slices.Sorted(maps.Keys(c.shards)) }

// eachShard stops at the first error.
func (c *course) eachShard(do func(*source.Shard) error) error {
	for _, name := range c.names() {
		if err := do(c.shards[name]); err != nil {
			return fmt.Errorf("shard %s: %w", name, err)
		}
	}
	return nil
}

// otherEnd is the unit's shard that is not this one.
func otherEnd(unit placement.Unit, shard string) string {
	if unit.From == shard {
		return unit.To
	}
	return unit.From
}

func joins(unit placement.Unit, shard string) bool { return unit.From == shard || unit.To == shard }
