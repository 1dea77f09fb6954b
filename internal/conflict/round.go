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

var errDown = errors.New("it does not answer")

// round is one unit of a worker's work. It reads each shard's catalogue at most once, when it first needs that shard.
type round struct {
	*Worker
	pick  source.Pick
	sides map[string]*sharedQuery[source.Pick, *side]
	mine  *side
}

func (w *Worker) newRound(tables, tenants []string) *round {
	return &round{
		Worker: w, pick: source.Pick{Tables: lists.Union(tables), Tenants: lists.Union(tenants)},
		sides: map[string]*sharedQuery[source.Pick, *side]{},
	}
}

func (w *Worker) isDown(shard string) bool { return time.Since(w.down[shard]) < downPause }

func (w *Worker) reachablePeers() []string {
	return slices.DeleteFunc(slices.Clone(w.Notes.peers), w.isDown)
}

// startDescribing asks for the catalogues of those peers that the round has yet to read, and does not wait for them.
func (r *round) startDescribing(ctx context.Context, peers ...string) {
	for _, peer := range peers {
		if r.sides[peer] == nil && r.Shards[peer] != nil && !r.isDown(peer) {
			r.sides[peer] = r.describeShared(ctx, peer, r.pick)
		}
	}
}

// side returns a peer with its catalogue. A shard that has left the configuration gets an empty one, and so holds
// nothing.
func (r *round) side(ctx context.Context, peer string) (*side, error) {
	r.startDescribing(ctx, peer)
	switch {
	case r.Shards[peer] == nil:
		return &side{shard: &source.Shard{Name: peer}}, nil
	case r.sides[peer] == nil:
		return nil, errDown
	}
	described, err := r.sides[peer].await(ctx)
	if err != nil {
		r.down[peer] = time.Now()
		delete(r.sides, peer)
	}
	return described, err
}

// self is side for the worker's own shard.
func (r *round) self(ctx context.Context) (*side, error) {
	shard := r.Notes.shard
	switch {
	case r.mine != nil:
		return r.mine, nil
	case r.isDown(shard.Name):
		return nil, errDown
	}
	described, err := describe(ctx, r.Config, shard, r.pick)
	if err != nil {
		r.down[shard.Name] = time.Now()
		return nil, err
	}
	r.mine = described
	return described, nil
}

// failures are the peers that could not be asked about a table, and the last one's error.
type failures struct {
	missed []string
	cause  error
}

// note ignores a nil error.
func (f *failures) note(table, peer string, err error) {
	if err != nil {
		f.missed, f.cause = append(f.missed, peer), fmt.Errorf("table %s on shard %s: %w", table, peer, err)
	}
}

// describeEach returns the peers that answer.
func (r *round) describeEach(ctx context.Context, table string, peers []string) (sides []*side, failed failures) {
	r.startDescribing(ctx, peers...)
	for _, peer := range peers {
		theirs, err := r.side(ctx, peer)
		failed.note(table, peer, err)
		if err == nil {
			sides = append(sides, theirs)
		}
	}
	return sides, failed
}

// askEach calls do for each peer, even if some fail. It returns the peers that failed, and the last error.
func (r *round) askEach(
	ctx context.Context, table string, peers []string, do func(theirs *side) error,
) (missed []string, cause error) {
	sides, failed := r.describeEach(ctx, table, peers)
	for _, theirs := range sides {
		failed.note(table, theirs.shard.Name, r.throttle(ctx, theirs.shard.Name, func() error { return do(theirs) }))
	}
	return failed.missed, failed.cause
}

// examine looks up on the peers some identities that this shard has published. It returns the peers that it could not
// ask.
func (r *round) examine(ctx context.Context, table string, identities, peers []string) (missed []string, cause error) {
	if err := r.findMisplaced(ctx, table, identities); err != nil {
		return peers, fmt.Errorf("table %s: %w", table, err)
	}
	sides, failed := r.describeEach(ctx, table, peers)
	question := probe{byKey(identities), len(identities)}
	lookups := lists.Map(sides, func(theirs *side) *sharedQuery[probe, []string] {
		return r.heldShared(ctx, sideTable{theirs, table}, question)
	})
	for i, theirs := range sides {
		found, err := lookups[i].await(ctx)
		if held := intersect(found, identities); err == nil && len(held) > 0 {
			err = r.throttle(ctx, theirs.shard.Name, func() error { return r.resolve(ctx, theirs, table, held) })
		}
		failed.note(table, theirs.shard.Name, err)
	}
	return failed.missed, failed.cause
}

// resolve handles identities that a peer holds. If this shard still does too, that is a collision. If only the peer
// does, targets may have applied this shard's record last, so the peer publishes its row again.
func (r *round) resolve(ctx context.Context, theirs *side, table string, held []string) error {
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
