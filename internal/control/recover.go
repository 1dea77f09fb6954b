package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// Ownerships is some shards' own copies of the placement, by name.
type Ownerships map[string]source.Ownership

// AskShards gives the copies of the shards that answer, and an error if any did not. One that is not set up has none.
func AskShards(ctx context.Context, shards source.Shards) (Ownerships, error) {
	var mu sync.Mutex
	var asking sync.WaitGroup
	var failed error
	copies := Ownerships{}
	for name, shard := range shards {
		asking.Go(func() {
			ownership, err := shard.Ownership(ctx)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				copies[name] = ownership
			} else if !pg.Missing(err) {
				failed = errors.Join(failed, fmt.Errorf("shard %s: %w", name, err))
			}
		})
	}
	asking.Wait()
	return copies, failed
}

// Owner gives a unit's owner and the epoch at which it became so, by whichever of its shards knows the later cutover.
// The epoch is 0 if neither knows the unit.
func (o Ownerships) Owner(move int64, unit placement.Unit) (owner string, epoch int64) {
	for _, ends := range [][2]string{{unit.From, unit.To}, {unit.To, unit.From}} {
		known := o[ends[0]]
		if tenure := known.Units[unit]; tenure.Epoch > epoch && known.Routing.Move != nil && known.Routing.Move.ID == move {
			if owner, epoch = ends[1], tenure.Epoch; tenure.Owned {
				owner = ends[0]
			}
		}
	}
	return owner, epoch
}

// Correct gives a routing with the write owners that the shards enforce, and an epoch no lower than theirs.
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

// Placement is the latest that the shards know of, or nil if none has taken part in a move.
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
