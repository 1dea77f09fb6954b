package conflict

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
)

// downPause is how long a shard that did not answer is skipped, so that its timeouts do not delay the work on the
// others.
const downPause = 20 * time.Second

// round is one unit of a worker's work. It reads each shard's catalogue at most once, when it first needs that shard.
type round struct {
	*Worker
	pick  source.Pick
	sides map[string]*side
}

func (w *Worker) newRound(tables, tenants []string) *round {
	return &round{w, source.Pick{Tables: lists.Union(tables), Tenants: lists.Union(tenants)}, map[string]*side{}}
}

func (w *Worker) isDown(shard string) bool { return time.Since(w.down[shard]) < downPause }

func (w *Worker) reachablePeers() []string {
	return slices.DeleteFunc(slices.Clone(w.Notes.peers), w.isDown)
}

// side returns a shard with its catalogue. A shard that has left the configuration gets an empty one, and so holds
// nothing.
func (r *round) side(ctx context.Context, name string) (*side, error) {
	switch {
	case r.sides[name] != nil:
		return r.sides[name], nil
	case r.Shards[name] == nil:
		return &side{shard: &source.Shard{Name: name}}, nil
	case r.isDown(name):
		return nil, errors.New("it does not answer")
	}
	described, err := describe(ctx, r.Config, r.Shards[name], r.pick)
	if err != nil {
		r.down[name] = time.Now()
		return nil, err
	}
	r.sides[name] = described
	return described, nil
}

func (r *round) self(ctx context.Context) (*side, error) { return r.side(ctx, r.Notes.shard.Name) }

// askEach calls do for each peer, even if some fail. It returns the peers that failed, and the last error.
func (r *round) askEach(
	ctx context.Context, table string, peers []string, do func(theirs *side) error,
) (missed []string, cause error) {
	for _, peer := range peers {
		theirs, err := r.side(ctx, peer)
		if err == nil {
			err = r.throttle(ctx, peer, func() error { return do(theirs) })
		}
		if err != nil {
			missed, cause = append(missed, peer), fmt.Errorf("table %s on shard %s: %w", table, peer, err)
		}
	}
	return missed, cause
}

// examine looks up on the peers some identities that this shard has published. It returns the peers that it could not
// ask.
//
// If a peer holds one and this shard still does too, that is a collision. If only the peer does, targets may have
// applied this shard's record last, so the peer publishes its row again.
func (r *round) examine(ctx context.Context, table string, identities, peers []string) (missed []string, cause error) {
	if err := r.findMisplaced(ctx, table, identities); err != nil {
		return peers, fmt.Errorf("table %s: %w", table, err)
	}
	return r.askEach(ctx, table, peers, func(theirs *side) error {
		held, err := theirs.held(ctx, table, identities)
		if err != nil || len(held) == 0 {
			return err
		}
		mine, err := r.self(ctx)
		if err != nil {
			return err
		}
		shared, err := mine.held(ctx, table, held)
		if err != nil {
			return err
		}
		if err := r.addToFinding(ctx, findingKey{table, Collision, theirs.shard.Name}, shared); err != nil {
			return err
		}
		return theirs.republishKeys(ctx, table, keysOf(without(held, shared...)))
	})
}

func (r *round) findMisplaced(ctx context.Context, table string, identities []string) error {
	name := r.Notes.shard.Name
	if len(misplaced(r.Placement.Placement(), name, identities)) == 0 {
		return nil
	}
	// The rows may have come with a placement that this process has yet to hear of.
	r.refreshPlacement(ctx)
	mine, err := r.self(ctx)
	if err != nil {
		return err
	}
	for owner, rows := range misplaced(r.Placement.Placement(), name, identities) {
		held, err := mine.held(ctx, table, rows)
		if err != nil {
			return err
		}
		key := findingKey{table, Misplaced, owner}
		// The owner may have emptied its table before this row was known, and so not have asked for a backfill here.
		// See cannotShareRows.
		if _, known := r.findings[key]; !known {
			if err := mine.republishKeys(ctx, table, keysOf(held)); err != nil {
				return err
			}
		}
		if err := r.addToFinding(ctx, key, held); err != nil {
			return err
		}
	}
	return nil
}
