package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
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
	// This cannot fail, since loading the file has compiled the same placement.
	p, _ := Compile(placement.Routing{Spec: cfg.Placement, Shards: cfg.ShardNames()})
	return p
}

// Owns tells whether the shard holds the authoritative rows of a shard key. If it does not, any rows that it has with
// that key are copies which a move has made or left behind.
func (p *Placement) Owns(shard string, key []byte) bool {
	owner, placed := p.WriteOwner(string(key))
	return !placed || owner == shard
}

// GivesKeys tells whether any key may belong to the shard, apart from an open move: the placement is a ring over all
// shards, or is invalid without it.
func (p *Placement) GivesKeys(shard string) bool {
	if p.Spec == nil || !slices.Contains(p.Shards, shard) {
		return false
	}
	if p.Spec.Ring != nil && len(p.Spec.Ring.Shards) == 0 {
		return true
	}
	_, err := placement.New(*p.Spec, lists.Filter(p.Shards, func(other string) bool { return other != shard }))
	return err != nil
}

// PlacementAfter returns the latest placement, or nil if none is recorded above the epoch.
func (db *DB) PlacementAfter(ctx context.Context, epoch int64) (*Placement, error) {
	routing, err := pg.One[placement.Routing](ctx, db.Schema.On(db.Pool), `
		SELECT epoch, shards, spec, move FROM {schema}.placements WHERE epoch > $1 ORDER BY epoch DESC LIMIT 1`, epoch)
	if pg.Missing(err) || errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("control database: %w", err)
	}
	return Compile(routing)
}

// RecordSQL returns the statements that store a placement, with the reason for it, and notify the watchers.
// They fail with a unique violation if another placement has taken the epoch.
func (db *DB) RecordSQL(r placement.Routing, reason string) string {
	const values = "\nVALUES (%d, nullif(%s, 'null')::jsonb, ARRAY(SELECT json_array_elements_text(%s)), " +
		"nullif(%s, 'null')::jsonb, %s);\nNOTIFY %s"
	return db.Schema.SQL(`INSERT INTO {schema}.placements (epoch, spec, shards, move, reason)`) +
		fmt.Sprintf(values, r.Epoch, pg.Literal(asJSON(r.Spec)), pg.Literal(asJSON(r.Shards)),
			pg.Literal(asJSON(r.Move)), pg.Literal(reason), pg.Ident(db.Schema.Name))
}

// SpecJSON encodes the placement's rule, so that equal rules have equal text.
func (p *Placement) SpecJSON() string { return asJSON(p.Spec) }

func asJSON(value any) string {
	data, _ := json.Marshal(value) // strings and integers cannot fail
	return string(data)
}
