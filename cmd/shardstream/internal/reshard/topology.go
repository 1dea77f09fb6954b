package reshard

import (
	"context"
	"fmt"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// maxListedKeys is the most keys that a backfill lists. Every checkpoint carries the list while the backfill is open.
const maxListedKeys = 100

// topology is the units, shards and tables that a move involves.
type topology struct {
	config *config.Config
	units  []placement.Unit
	// keys lists the moving keys if they are few, so that an index can find their rows.
	keys []string
	// shards are those that lose or gain keys. peers has, for each of them, the shards that it exchanges keys with.
	shards source.Shards
	peers  map[string][]string
	// tables has no shapes until refreshTables is called.
	tables inventory
}

func (r *Resharder) newTopology(p *control.Placement) (*topology, error) {
	c := &topology{
		config: r.Config, units: p.Units(), shards: source.Shards{}, peers: map[string][]string{}, tables: inventory{},
	}
	if keys, all := p.Keys(); all && len(keys) <= maxListedKeys {
		c.keys = keys
	}
	for _, unit := range c.units {
		for name, peer := range map[string]string{unit.From: unit.To, unit.To: unit.From} {
			if r.Shards[name] == nil {
				return nil, fmt.Errorf("the move involves shard %s, which this configuration lacks", name)
			}
			c.shards[name], c.tables[name] = r.Shards[name], &shardTables{}
			c.peers[name] = lists.AppendNew(c.peers[name], peer)
		}
	}
	return c, nil
}

func (c *topology) names() []string { return lists.Keys(c.shards) }

// A shardStep does one part of a move's work on one shard.
type shardStep func(context.Context, *source.Shard) error

// eachShard runs the first step on every shard, then the second step, and so on. It stops at the first error.
func (c *topology) eachShard(ctx context.Context, steps ...shardStep) error {
	for _, step := range steps {
		for _, name := range c.names() {
			if err := step(ctx, c.shards[name]); err != nil {
				return fmt.Errorf("shard %s: %w", name, err)
			}
		}
	}
	return nil
}

// eachShardBriefly is eachShard under shardTimeout, for a step that only runs short statements.
func (c *topology) eachShardBriefly(ctx context.Context, step shardStep) error {
	ctx, cancel := context.WithTimeout(ctx, shardTimeout)
	defer cancel()
	return c.eachShard(ctx, step)
}

// otherEnd returns the one of a unit's two shards that is not the given one.
func otherEnd(unit placement.Unit, shard string) string {
	if unit.From == shard {
		return unit.To
	}
	return unit.From
}

func involves(unit placement.Unit, shard string) bool { return unit.From == shard || unit.To == shard }
