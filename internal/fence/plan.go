package fence

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

const mends = "`shardstream run`, with the reshard role, restores it, and so does `shardstream setup`"

// Plan is what a shard's fence lacks, and the statements that bring it up to date. Each of those is one transaction.
type Plan struct {
	// Mendable is what the statements, or a move's coordinator, will put right. Lasting takes an operator.
	Mendable, Lasting precondition.Failures
	// Functions, unless it is empty, stores the placement and compiles it.
	Functions string

	tables []step
	// urgent is set unless Functions only follows the file's tables.
	urgent bool
	// described has the tables that the plan has looked at, by their qualified names.
	described map[string]*source.Shape
}

// TablesSQL lists the statements for the tables' triggers. They need Functions to have run.
func (p *Plan) TablesSQL() []string { return lists.Map(p.tables, func(s step) string { return s.sql }) }

// step is a statement for the triggers of one table, or for the record of them.
type step struct {
	sql string
	// fences names the table if it has no fence yet.
	fences string
}

type planner struct {
	*Plan
	config *config.Config
	shard  *source.Shard
	goal   Goal
	state  state
	// ownership is the zero value unless a move is open, on the shard or in the goal.
	ownership source.Ownership
	shapes    []*source.Shape
	present   presentTriggers
}

// NewPlan compares a shard with the goal, and changes nothing. If the shard is not set up, the statements are for after
// the migrations and ReclaimSQL.
func NewPlan(ctx context.Context, cfg *config.Config, shard *source.Shard, goal Goal) (*Plan, error) {
	p := &planner{Plan: &Plan{}, config: cfg, shard: shard, goal: goal}
	if err := p.read(ctx); err != nil {
		return nil, fmt.Errorf("inspect the fence: %w", err)
	}
	if p.state.routing != nil || goal.fences(shard.Name) {
		if err := p.planFunctions(ctx); err != nil {
			return nil, err
		}
		if err := p.planKeys(ctx); err != nil {
			return nil, err
		}
	}
	p.planCopies()
	return p.Plan, nil
}

func (p *planner) read(ctx context.Context) (err error) {
	shard := p.shard
	if p.state, err = readState(ctx, shard, shard.Schema); err != nil {
		return err
	}
	if p.state.routing == nil && p.state.stored == nil {
		if p.state, err = readKept(ctx, shard); err != nil {
			return err
		}
	}
	if p.present, err = readTriggers(ctx, shard); err != nil {
		return err
	}
	if p.isInMove() || p.goal.isInMove() {
		if p.ownership, err = shard.Ownership(ctx); pg.Missing(err) {
			p.ownership, err = shard.KeptOwnership(ctx)
		}
		if pg.IgnoreMissing(err) != nil {
			return err
		}
	}
	if p.state.routing == nil && !p.goal.fences(shard.Name) && !hasCopies(p.config, shard.Name) {
		return nil
	}
	catalogue, err := shard.Describe(ctx, p.config, source.Pick{})
	p.shapes = lists.FlatMap(lists.Keys(catalogue), func(name string) []*source.Shape { return catalogue[name] })
	p.described = map[string]*source.Shape{}
	for _, shape := range p.shapes {
		p.described[shape.Qualified()] = shape
	}
	return err
}

// isInMove tells whether the shard has a move open.
func (p *planner) isInMove() bool { return p.state.routing != nil && p.state.routing.Move != nil }

// isBehind tells whether the goal has a placement that the shard is to take over.
func (p *planner) isBehind() bool {
	return p.goal.Placement != nil && (p.state.routing == nil || p.state.routing.Epoch < p.goal.settled().Epoch)
}

func (p *planner) planFunctions(ctx context.Context) error {
	shard, old := p.shard, p.state
	broken := old.brokenFunctions()
	for _, name := range broken {
		p.Mendable.Add(precondition.FenceFunctions, true,
			"the fence's function "+name+" is missing or was replaced", mends)
	}
	p.Mendable = append(p.Mendable, p.goal.forgottenCutovers(shard.Name, p.ownership)...)
	p.Mendable.Add(precondition.FenceRows, old.Accepted, "it still refuses the keys that it has been told to accept",
		"`shardstream run`, with the reshard role, opens them, and so does `shardstream setup`")
	next, more, err := p.nextRule(ctx)
	if err != nil {
		return err
	}
	p.Lasting = append(p.Lasting, next.lackedRows(shard)...)
	p.urgent = len(broken) > 0 || p.isBehind() || old.Accepted
	if !p.urgent && reflect.DeepEqual(next.record, old.record) {
		return nil
	}
	if slices.Contains(broken, "owns") || old.Accepted {
		// Backfills select their rows with it.
		for _, shape := range lists.Filter(p.shapes, isKeyed) {
			more += shard.Schema.SQL("INSERT INTO {schema}.backfills (table_name, target, if_missing) VALUES (") +
				pg.Literal(shape.Name) + ", '', false);\n"
		}
	}
	sql, err := next.storeSQL(old.unchangedSQL(), more)
	p.Functions = block(sql)
	return err
}

// acceptSQL is the statement by which an operator has a restored shard take the keys whose rows it lacked.
const acceptSQL = `UPDATE {schema}.ownership SET fence = fence || '{"accepted": true}'`

func (r record) lackedRows(shard *source.Shard) (found precondition.Failures) {
	found.Add(precondition.FenceRows, r.Held != nil,
		"it has been restored to before a move that brought it keys, so it lacks their rows and refuses them",
		"restore a later backup; or if another shard has the rows, give it the keys with `shardstream reshard adopt`; "+
			"or load them here under the skip signal, or give them up, and then run here: %s",
		shard.Schema.SQL(acceptSQL))
	return found
}

// InspectRows probes whether a shard lacks the rows of keys that are its own.
func InspectRows(ctx context.Context, shard *source.Shard) (precondition.Failures, error) {
	s, err := readState(ctx, shard, shard.Schema)
	return s.lackedRows(shard), err
}

// closeMoveSQL is for a shard that still has a move open which the others have closed. Its backfills must not wait for
// that move any longer.
const closeMoveSQL = `UPDATE {schema}.units SET settled = true;
UPDATE {schema}.backfills SET finished_at = now() WHERE finished_at IS NULL AND moving AND target <> '';
`

// nextRule returns what the shard's functions should be, and any statements that have to go with the change.
func (p *planner) nextRule(ctx context.Context) (next rule, more string, err error) {
	old, name := p.state, p.shard.Name
	routing := old.routing
	if p.isBehind() {
		routing = new(p.goal.settled())
		changesKeys := old.routing == nil || slices.ContainsFunc(transfers(*old.routing, *routing),
			func(unit placement.Unit) bool { return unit.From == name || unit.To == name })
		p.Mendable.Add(precondition.FencePlacement, changesKeys && (old.stored != nil || old.routing != nil),
			fmt.Sprintf("it does not enforce the placement of epoch %d, so it accepts other shards' keys",
				routing.Epoch),
			mends)
		if p.goal.Moved && old.Held == nil {
			if old.Held, err = p.held(ctx); err != nil {
				return next, "", err
			}
		}
		if p.isInMove() {
			more = p.shard.Schema.SQL(closeMoveSQL)
		}
	}
	if old.Accepted {
		old.Held, old.Accepted = nil, false
	}
	old.Provisional = !p.goal.Moved && !old.isFinal()
	if slices.ContainsFunc(p.shapes, CanCover) {
		old.Key = commonKeyType(p.shapes)
	}
	return old.next(p.shard, *routing), more, nil
}

// held returns the placement under which a shard that is behind got its rows, or nil if it has no record of one. Every
// move that brings a shard keys also brings its record up to date, so only a restore leaves it short of any.
func (p *planner) held(ctx context.Context) (*placement.Routing, error) {
	own := p.state.routing
	if own == nil {
		return control.MirroredPlacement(ctx, p.shard)
	}
	held, arrived, awaited := placement.Routing{Epoch: own.Epoch, Shards: own.Shards, Spec: own.Spec}, false, false
	for unit, known := range p.ownership.Units {
		if unit.To == p.shard.Name {
			arrived, awaited = arrived || known.Owned, awaited || !known.Owned
		}
	}
	if own.Move != nil && arrived && !awaited {
		held.Shards, held.Spec = own.Move.Shards, &own.Move.Spec
	}
	return &held, nil
}
