package control

import (
	"context"
	"errors"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// Ownerships holds some shards' own copies of the placement, by shard. The fence enforces those, and a cutover commits
// there first, so they are right wherever the control database differs.
type Ownerships map[string]source.Ownership

// AskShards reads the copies of all shards that answer, and returns an error too if any did not. A shard that is not
// set up has no copy, which is not an error.
func AskShards(ctx context.Context, shards source.Shards) (copies Ownerships, failed error) {
	type answer struct {
		shard     string
		ownership source.Ownership
		err       error
	}
	ask := func(name string) answer {
		ownership, err := shards[name].Ownership(ctx)
		return answer{name, ownership, err}
	}
	copies = Ownerships{}
	for _, a := range parallel.Map(lists.Keys(shards), ask) {
		if a.err == nil {
			copies[a.shard] = a.ownership
		}
		failed = errors.Join(failed, blame.On("shard "+a.shard, pg.IgnoreMissing(a.err)))
	}
	return copies, failed
}

// Owner returns a unit's owner and the epoch of its last cutover, according to whichever of its two shards knows the
// later one. The epoch is 0 if neither knows the unit as part of this move.
func (o Ownerships) Owner(move int64, unit placement.Unit) (owner string, epoch int64) {
	for _, ends := range [][2]string{{unit.From, unit.To}, {unit.To, unit.From}} {
		routing, known := o[ends[0]].Routing, o[ends[0]].Units[unit]
		if known.Epoch > epoch && routing.Move != nil && routing.Move.ID == move {
			owner, epoch = ends[1], known.Epoch
			if known.Owned {
				owner = ends[0]
			}
		}
	}
	return owner, epoch
}

// Correct returns p's routing with the write owners that the shards enforce, and an epoch no lower than theirs.
func (o Ownerships) Correct(p *Placement) placement.Routing {
	routing := p.Routing
	if routing.Move == nil {
		return routing
	}
	move := *routing.Move
	routing.Move, move.Writes = &move, nil
	for _, unit := range p.Units() {
		owner, epoch := o.Owner(move.ID, unit)
		if owner == unit.To || epoch == 0 && slices.Contains(p.Move.Writes, unit) {
			move.Writes = append(move.Writes, unit)
		}
		routing.Epoch = max(routing.Epoch, epoch)
	}
	return routing
}

// Placement returns the latest placement that the shards know of, or nil if none has taken part in a move.
func (o Ownerships) Placement() (*Placement, error) {
	var latest *placement.Routing
	for _, known := range o {
		if known.Routing != nil && (latest == nil || known.Routing.Epoch > latest.Epoch) {
			latest = known.Routing
		}
	}
	if latest == nil {
		return nil, nil
	}
	p, err := Compile(*latest)
	if err != nil {
		return nil, err
	}
	return Compile(o.Correct(p))
}
