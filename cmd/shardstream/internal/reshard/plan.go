package reshard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema/placement"
)

// DefaultBuckets is how many cutovers the keys between two shards are spread over.
const DefaultBuckets = 4

// Request is a move to plan: some keys to one shard, or all that another placement implies.
type Request struct {
	// Keys are as Postgres prints them.
	Keys []string
	// To is a shard, or a group.
	To   string
	Spec *placement.Spec
	// Buckets is 0 for the default.
	Buckets int
	// Leave names what is meant to stay behind: tables that are uncaptured or left out, and sequences.
	Leave []string
	// Adopt says that another tool has already moved the rows.
	Adopt bool
}

// Plan is what a move would do. Each problem blocks it, and ends in its fix.
type Plan struct {
	Flows    []*Flow  `json:"flows"`
	Cutovers int      `json:"cutovers"`
	Problems []string `json:"problems"`
	Warnings []string `json:"warnings"`

	request   Request
	placement *control.Placement
	topology  *topology
}

func (p *Plan) problem(format string, args ...any) {
	p.Problems = append(p.Problems, fmt.Sprintf(format, args...))
}

func (p *Plan) warn(format string, args ...any) {
	p.Warnings = lists.AppendNew(p.Warnings, fmt.Sprintf(format, args...))
}

// Err lists the problems, or is nil.
func (p *Plan) Err() error {
	if len(p.Problems) == 0 {
		return nil
	}
	return errors.New("the move is blocked:\n  " + strings.Join(p.Problems, "\n  "))
}

// ErrUnplaced means that no placement says where keys are now.
var ErrUnplaced = errors.New("no placement says where the keys are now: " +
	"describe the application's rule under placement, and run `shardstream setup`")

// Plan checks a request against the shards, and changes nothing. It stops after the first stage that finds a problem.
func (r *Resharder) Plan(ctx context.Context, request Request) (*Plan, error) {
	proposed, err := r.propose(ctx, request)
	if err != nil {
		return nil, err
	}
	topology, err := r.newTopology(proposed)
	if err != nil {
		return nil, err
	}
	if len(topology.units) == 0 {
		return planWithoutMove(proposed, request)
	}
	p := planner{topology, &Plan{
		Flows: []*Flow{}, Cutovers: len(topology.units), Problems: []string{}, Warnings: []string{},
		request: request, placement: proposed, topology: topology,
	}}
	if err := p.eachShard(ctx, p.checkState); err != nil || len(p.Problems) > 0 {
		return p.Plan, err
	}
	if err := p.checkTables(ctx); err != nil || len(p.Problems) > 0 {
		return p.Plan, err
	}
	return p.Plan, p.eachShard(ctx, p.estimate)
}

// planner fills in a Plan. Its checks add what they find to the plan. They return an error only if they cannot run.
type planner struct {
	*topology
	*Plan
}

// propose returns the placement that would open the move.
func (r *Resharder) propose(ctx context.Context, request Request) (*control.Placement, error) {
	if err := r.Control.RequireCurrent(ctx, r.Shards); err != nil {
		return nil, err
	}
	current, err := r.Control.PlacementAfter(ctx, 0)
	switch {
	case err != nil:
		return nil, err
	case current == nil:
		return nil, fmt.Errorf("no placement is recorded: %w", pg.ErrNotSetUp)
	case current.Move != nil:
		return nil, errors.New("a move is open: finish or cancel it first; see `shardstream reshard status`")
	case current.Spec == nil:
		return nil, ErrUnplaced
	case request.Buckets < 0 || request.Buckets > placement.MaxBuckets:
		return nil, blame.Usagef("--buckets takes 1 to %d", placement.MaxBuckets)
	}
	routing := current.Routing
	routing.Epoch++
	routing.Move = &placement.Move{
		ID: routing.Epoch, Shards: r.Config.ShardNames(), Buckets: cmp.Or(request.Buckets, DefaultBuckets),
	}
	if request.Spec != nil {
		if !placesSameKeys(*current.Spec, *request.Spec) {
			return nil, errors.New("one of the two placements leaves keys unplaced that the other places: " +
				"give both a ring, modulo or ranges")
		}
		routing.Move.Spec = *request.Spec
	} else if err := r.assignKeys(current, routing.Move, request); err != nil {
		return nil, err
	}
	proposed, err := control.Compile(routing)
	if err == nil {
		err = checkCrossing(proposed, request)
	}
	if err != nil || !request.Adopt {
		return proposed, err
	}
	routing.Move.Writes = proposed.Units()
	return control.Compile(routing)
}

// assignKeys makes the move lead to the current placement, plus a directory entry for each of the request's keys.
func (r *Resharder) assignKeys(current *control.Placement, move *placement.Move, request Request) error {
	if err := r.checkDestination(current, request.To); err != nil {
		return err
	}
	move.Spec, move.Shards = *current.Spec, current.Shards
	if len(move.Spec.Groups) == 0 && !slices.Contains(move.Shards, request.To) {
		move.Shards = append(slices.Clone(move.Shards), request.To)
		// A ring that lists no members consists of all shards, and must not gain the new one.
		if ring := move.Spec.Ring; ring != nil && len(ring.Shards) == 0 {
			move.Spec.Ring = new(*ring)
			move.Spec.Ring.Shards = current.Shards
		}
	}
	move.Spec.Directory = map[string]string{}
	maps.Copy(move.Spec.Directory, current.Spec.Directory)
	for _, key := range request.Keys {
		if err := current.CheckKey(key); err != nil {
			return blame.Usage("--key " + err.Error())
		}
		if _, placed := current.ReadOwner(key); !placed {
			return ErrUnplaced
		}
		move.Spec.Directory[key] = request.To
	}
	return nil
}

func placesSameKeys(a, b placement.Spec) bool {
	hasRule := func(s placement.Spec) bool { return s.HasRule() || len(s.Groups) > 0 }
	return hasRule(a) == hasRule(b) &&
		(hasRule(a) || maps.EqualFunc(a.Directory, b.Directory, func(string, string) bool { return true }))
}
