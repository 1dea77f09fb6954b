// Package setup makes the servers match the configuration: the commands check, setup and teardown. It first builds a
// Plan by reading every server, and only then runs the plan's steps, so that a dry run can print them and a problem
// anywhere leaves all servers unchanged. It also creates and swaps generations of views, for rebuilds.
//
// Read plan.go first. Each plan_*.go file then covers one kind of server, or one kind of check.
package setup

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/source"
)

// planTimeout bounds the reading of all servers.
const planTimeout = 3 * pipeline.RequestTimeout

// Plan is what reading every server has found, and the steps that setup would run there, in order.
type Plan struct {
	Servers []*ServerPlan
	// Shapes has the tables that can be captured. It is nil if a shard has a problem that blocks setup.
	Shapes pipeline.Shapes
	// Unusable gives the reason for each table that cannot be captured as it is, or nil if no shard has the table.
	// Their views are left as they are.
	Unusable map[string]error
	// Notes are facts that call for no action. Only Check fills them in.
	Notes []string
	// Capacities is set by Check.
	Capacities []*Capacity

	// relations has, by table, those that can be captured.
	relations map[string][]shardRelation
	// captured has the shapes as capture last saw them, which may have been under another configuration.
	captured pipeline.Shapes
	// mirror copies the control database's record to the shards. It is no step, since a running pipeline does it too.
	mirror func(context.Context) error
}

// NewPlan reads every server, and changes none.
func NewPlan(ctx context.Context, p *pipeline.Pipeline) *Plan { return planner{Pipeline: p}.plan(ctx) }

// NewPlanForRebuild is NewPlan, except that a view which differs from the configuration is no problem.
func NewPlanForRebuild(ctx context.Context, p *pipeline.Pipeline) *Plan {
	return planner{Pipeline: p, rebuilding: true}.plan(ctx)
}

type planner struct {
	*pipeline.Pipeline
	rebuilding, checking bool
	// fenceGoal waits for the control database's plan, and gives what the shards must enforce once that has run.
	fenceGoal func() fence.Goal
}

// mendableSeverity is for a failure that the plan's steps or a running pipeline will mend. To check it is a problem.
func (p planner) mendableSeverity() severity {
	if p.checking {
		return (*ServerPlan).problem
	}
	return (*ServerPlan).warn
}

func (p planner) plan(ctx context.Context) *Plan {
	ctx, cancel := context.WithTimeout(ctx, planTimeout)
	defer cancel()
	kafkaPlan := make(chan *ServerPlan, 1)
	go func() { kafkaPlan <- p.planKafka(ctx) }()
	// A silent control database must leave the shards time for their own plans.
	controlPlan := sync.OnceValues(func() (*ServerPlan, fence.Goal) {
		ctx, cancel := context.WithTimeout(ctx, planTimeout/2)
		defer cancel()
		return p.planControl(ctx)
	})
	p.fenceGoal = func() fence.Goal {
		_, goal := controlPlan()
		return goal
	}
	go p.fenceGoal()
	shards := parallel.Map(p.ShardList(), func(shard *source.Shard) *shardPlan { return p.planShard(ctx, shard) })
	plan := &Plan{
		Servers: []*ServerPlan{<-kafkaPlan},
		Shapes:  pipeline.Shapes{}, Unusable: map[string]error{}, captured: pipeline.Shapes{},
		relations: map[string][]shardRelation{},
		mirror:    func(ctx context.Context) error { return p.Control.Mirror(ctx, p.Shards) },
	}
	p.planTables(ctx, plan, shards)
	for _, shard := range shards {
		plan.Servers = append(plan.Servers, shard.ServerPlan)
		if len(shard.blockers) > 0 {
			plan.Shapes = nil // with some missing, the targets' findings would only repeat the shard's
		}
	}
	p.planTargets(ctx, plan)
	// The control database comes last: its record tells running processes that all else is ready.
	last, _ := controlPlan()
	plan.Servers = append(plan.Servers, last)
	return plan
}

// HasProblems tells whether any server has a problem, be it one that blocks setup or not.
func (p *Plan) HasProblems() bool {
	return slices.ContainsFunc(p.Servers, func(s *ServerPlan) bool { return len(s.Problems) > 0 })
}

// Steps counts what is left to do.
func (p *Plan) Steps() (count int) {
	for _, server := range p.Servers {
		count += len(server.Steps)
	}
	return count
}

// Err lists the problems that keep setup from changing anything, or is nil.
func (p *Plan) Err() (err error) {
	for _, server := range p.Servers {
		err = errors.Join(err, errors.Join(server.blockers...))
	}
	return err
}

// Apply runs the steps, unless a problem blocks the plan. After a crash at any step, another setup does the rest.
func (p *Plan) Apply(ctx context.Context, report pipeline.Reporter) error {
	if err := p.Err(); err != nil {
		return err
	}
	done := 0.0
	for _, server := range p.Servers {
		for _, step := range server.Steps {
			if err := step.Run(ctx); err != nil {
				return blame.On(server.Name, err)
			}
			done++
			report("setting up", done/float64(p.Steps()))
		}
	}
	if p.mirror == nil {
		return nil
	}
	return p.mirror(ctx)
}

// LockViews keeps running processes from changing the targets' views until unlock, so that a plan stays true.
// It goes on without the lock if the control database is down: no process can take it then, and the plan says so.
func LockViews(ctx context.Context, p *pipeline.Pipeline) (unlock func()) {
	limited, cancel := context.WithTimeout(ctx, pipeline.RequestTimeout)
	defer cancel()
	if p.Control.Pool.Ping(limited) == nil {
		if unlock, err := p.Control.LockViews(ctx); err == nil {
			return unlock
		}
	}
	return func() {}
}
