package fence

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// Goal is what the shards' fences must enforce. The zero value asks for no fence, and leaves any that stands.
type Goal struct {
	// Placement is nil if it is not known.
	Placement *control.Placement
	// Moved is set once any key has been cut over. From then on every shard is fenced.
	Moved bool
}

func (g Goal) isInMove() bool { return g.Placement != nil && g.Placement.Move != nil }

// settled is the routing for a shard that no coordinator has given the open move: the last one before that.
func (g Goal) settled() placement.Routing {
	routing := g.Placement.Routing
	if routing.Move != nil {
		routing.Epoch, routing.Move = routing.Move.ID-1, nil
	}
	return routing
}

// givesNoKeys tells whether the placement has an owner for every key, and that is never this shard.
func (g Goal) givesNoKeys(shard string) bool {
	if g.Placement == nil || g.Placement.Spec == nil {
		return false
	}
	// A group can list a shard and give it nothing.
	flat, _ := g.Placement.Spec.Flatten(g.Placement.Shards) // it has been compiled
	keys := control.Placement{Routing: placement.Routing{Spec: &flat, Shards: g.Placement.Shards}}
	return flat.HasRule() && !keys.GivesKeys(shard)
}

// fences tells whether the shard must have a fence.
func (g Goal) fences(shard string) bool { return g.Moved || g.givesNoKeys(shard) }

// forgottenCutovers reports what lostUnits finds. Only a coordinator mends that.
func (g Goal) forgottenCutovers(shard string, known source.Ownership) (found precondition.Failures) {
	found.Add(precondition.FencePlacement, g.lostUnits(shard, known),
		"it has forgotten a cutover of the open move, as after a restore",
		"run `shardstream run` with the reshard role, and see `shardstream reshard status`")
	return found
}

// lostUnits tells whether the open move has taken a unit from the shard, and the shard still counts it as its own.
func (g Goal) lostUnits(shard string, known source.Ownership) bool {
	p := g.Placement
	if !g.isInMove() || p.Epoch == p.Move.ID {
		return false
	}
	if known.Routing == nil || known.Routing.Epoch < p.Move.ID {
		return slices.ContainsFunc(p.Move.Writes, func(u placement.Unit) bool {
			return u.From == shard || u.To == shard
		})
	}
	for unit, own := range known.Units {
		if own.Owned && own.Epoch <= p.Epoch && slices.Contains(p.Move.Writes, unit) != (unit.To == shard) {
			return known.Routing.Move != nil && known.Routing.Move.ID == p.Move.ID
		}
	}
	return false
}

// Goals finds out the Goal for a placement, and remembers it. It is safe for concurrent use.
type Goals struct {
	Control *control.DB
	Shards  source.Shards

	asking sync.Mutex
	last   *Goal
}

// For returns the Goal for a placement, which may be nil. With an error, it may wrongly say that no key has moved.
func (g *Goals) For(ctx context.Context, p *control.Placement) (goal Goal, err error) {
	switch {
	case p == nil || p.Epoch == 0:
		return goal, nil
	case p.Spec == nil || p.Epoch == 1: // the first move opens a later epoch
		return Goal{Placement: p}, nil
	}
	g.asking.Lock()
	defer g.asking.Unlock()
	if g.last != nil && (g.last.Moved || g.last.Placement.Epoch == p.Epoch) {
		return Goal{p, g.last.Moved}, nil
	}
	goal.Placement = p
	if goal.Moved, err = g.hasMoved(ctx, p); err == nil {
		g.last = &goal
	}
	return goal, err
}

func (g *Goals) hasMoved(ctx context.Context, p *control.Placement) (bool, error) {
	if p.Move != nil && len(p.Move.Writes) > 0 {
		return true, nil
	}
	limited, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if moved, through, _ := g.Control.HasMoved(limited); moved || through >= p.Epoch { // the shards can stand in for it
		return moved, nil
	}
	// Without the history, tables that a move has fenced are the evidence. Each move has at least two shards.
	limited, cancel = context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var fenced atomic.Bool
	silent := parallel.Map(lists.Keys(g.Shards), func(name string) error {
		found, err := hasFinalFence(limited, g.Shards[name])
		fenced.CompareAndSwap(false, found)
		return blame.On("shard "+name, err)
	})
	if silent = lists.Filter(silent, func(err error) bool { return err != nil }); fenced.Load() || len(silent) < 2 {
		return fenced.Load(), nil
	}
	return false, errors.Join(silent...)
}

// hasFinalFence tells whether a shard has a table that is fenced because of a move, also after a teardown.
func hasFinalFence(ctx context.Context, shard *source.Shard) (bool, error) {
	ownership, err := shard.Ownership(ctx)
	if pg.Missing(err) {
		ownership, err = shard.KeptOwnership(ctx)
	}
	if err != nil || ownership.Routing == nil {
		return false, pg.IgnoreNoRows(pg.IgnoreMissing(err))
	}
	return pg.Value[bool](ctx, shard, `SELECT EXISTS (SELECT FROM pg_trigger WHERE tgname = $1)`,
		triggerName(shard, "insert"))
}
