package control

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema/placement"
)

// Placement is one epoch of the rule that says where shard keys live.
// Its epoch is 0 if it comes from the file, because none is recorded or can be read.
type Placement struct {
	placement.Routing
	*placement.Routes
}

// Compile prepares a routing for look-ups.
func Compile(routing placement.Routing) (*Placement, error) {
	routes, err := routing.Compile()
	if err != nil {
		return nil, fmt.Errorf("the placement of epoch %d: %w", routing.Epoch, err)
	}
	return &Placement{routing, routes}, nil
}

// FromFile is the placement that a configuration describes.
func FromFile(cfg *config.Config) *Placement {
	p, _ := Compile(placement.Routing{Spec: cfg.Placement, Shards: cfg.ShardNames()}) // loading the file has compiled it
	return p
}

// Owner is the shard to read a key from. When ok is false, a row belongs to the shard that it came from.
func (p *Placement) Owner(key string) (shard string, ok bool) { return p.ReadOwner(key) }

// Owns tells whether a shard's rows with a shard key count. Those that do not are copies that a move has made or left.
func (p *Placement) Owns(shard string, key []byte) bool {
	owner, placed := p.WriteOwner(string(key))
	return !placed || owner == shard
}

// PlacementAfter gives the latest placement, or nil if there is none above the epoch.
func (db *DB) PlacementAfter(ctx context.Context, epoch int64) (*Placement, error) {
	found, err := pg.All[placement.Routing](ctx, db.Pool,
		db.Schema.SQL(`SELECT epoch, shards, spec, move FROM {schema}.placements WHERE epoch > $1 ORDER BY epoch DESC LIMIT 1`), epoch)
	switch {
	case pg.Missing(err), err == nil && len(found) == 0:
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("control database: %w", err)
	}
	return Compile(found[0])
}

// RecordSQL stores a placement with the reason for it, and tells the watchers. It fails if another has taken its epoch.
func (db *DB) RecordSQL(r placement.Routing, reason string) string {
	return db.Schema.SQL(`INSERT INTO {schema}.placements (epoch, spec, shards, move, reason)`) +
		fmt.Sprintf("\nVALUES (%d, nullif(%s, 'null')::jsonb, ARRAY(SELECT json_array_elements_text(%s)), nullif(%s, 'null')::jsonb, %s);\nNOTIFY %s",
			r.Epoch, pg.Literal(asJSON(r.Spec)), pg.Literal(asJSON(r.Shards)), pg.Literal(asJSON(r.Move)), pg.Literal(reason), pg.Ident(db.Schema.Name))
}

// SpecJSON is equal for equal specs.
func (p *Placement) SpecJSON() string { return asJSON(p.Spec) }

func asJSON(value any) string {
	data, _ := json.Marshal(value) // strings and integers cannot fail
	return string(data)
}
