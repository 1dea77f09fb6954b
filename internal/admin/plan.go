package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

// Plan is what a read-only look at every server found, and what setup would do there, in order.
type Plan struct {
	Servers []*ServerPlan `json:"servers"`

	// shapes lists each table's distinct shapes on the shards.
	shapes map[string][]*schema.Table
	// captured lists them as capture last saw them, which may have been under another file.
	captured map[string][]*schema.Table
	// unsure has the tables whose views are to be left as they are, with the reason: nil if no shard has the table.
	unsure map[string]error
}

// ServerPlan is a Plan's part for one server. Each problem and warning ends in its fix.
type ServerPlan struct {
	Name     string         `json:"name"`
	Problems []string       `json:"problems"`
	Warnings []string       `json:"warnings"`
	Steps    []managed.Step `json:"-"`
	// blockers are the Problems under which setup changes nothing.
	blockers []string
}

func newServerPlan(name string) *ServerPlan {
	return &ServerPlan{Name: name, Problems: []string{}, Warnings: []string{}}
}

func (s *ServerPlan) problem(format string, args ...any) {
	s.trouble(format, args...)
	s.blockers = append(s.blockers, s.Problems[len(s.Problems)-1])
}

// trouble is a problem of one table, which keeps no command from acting on the others.
func (s *ServerPlan) trouble(format string, args ...any) {
	s.Problems = append(s.Problems, fmt.Sprintf(format, args...))
}

func (s *ServerPlan) warn(format string, args ...any) {
	s.Warnings = append(s.Warnings, fmt.Sprintf(format, args...))
}

// failed records an error, if there is one.
func (s *ServerPlan) failed(err error) bool {
	if errors.Is(err, context.DeadlineExceeded) {
		s.problem("%v: it did not answer; check that it is up, and its address", err)
	} else if err != nil {
		s.problem("%v", err)
	}
	return err != nil
}

// apply runs one server's steps, unless it has a problem that blocks them.
func (s *ServerPlan) apply(ctx context.Context) error {
	return (&Plan{Servers: []*ServerPlan{s}}).Apply(ctx, func() {})
}

// Blocked tells whether a problem keeps setup from changing anything.
func (p *Plan) Blocked() bool { return p.Err() != nil }

// Troubled tells whether any server has a problem.
func (p *Plan) Troubled() bool {
	return slices.ContainsFunc(p.Servers, func(s *ServerPlan) bool { return len(s.Problems) > 0 })
}

// Steps counts what is left to do.
func (p *Plan) Steps() (count int) {
	for _, server := range p.Servers {
		count += len(server.Steps)
	}
	return count
}

// Err lists the problems that block it, or is nil.
func (p *Plan) Err() error {
	var problems []error
	for _, server := range p.Servers {
		for _, problem := range server.blockers {
			problems = append(problems, fmt.Errorf("%s: %s", server.Name, problem))
		}
	}
	return errors.Join(problems...)
}

// Apply changes nothing if the plan is blocked. Each step is safe to be followed by a crash and another setup.
func (p *Plan) Apply(ctx context.Context, stepDone func()) error {
	if err := p.Err(); err != nil {
		return err
	}
	for _, server := range p.Servers {
		for _, step := range server.Steps {
			if err := step.Run(ctx); err != nil {
				return fmt.Errorf("%s: %w", server.Name, err)
			}
			stepDone()
		}
	}
	return nil
}

// Exclusively keeps running processes from changing the targets' views until unlock, so that a plan stays true.
// If the control database cannot be reached they cannot either, and the plan says so.
func (p *Pipeline) Exclusively(ctx context.Context) (unlock func()) {
	limited, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if p.Control.Pool.Ping(limited) == nil {
		if unlock, err := p.Control.LockViews(ctx); err == nil {
			return unlock
		}
	}
	return func() {}
}

// Plan looks at every server, and changes none.
func (p *Pipeline) Plan(ctx context.Context) *Plan { return p.plan(ctx, false) }

// plan, for a rebuild, leaves alone the views that differ from the configuration.
func (p *Pipeline) plan(ctx context.Context, rebuilding bool) *Plan {
	ctx, cancel := context.WithTimeout(ctx, 3*askTimeout)
	defer cancel()
	kafka, control := make(chan *ServerPlan, 1), make(chan *ServerPlan, 1)
	go func() { kafka <- p.planKafka(ctx) }()
	go func() { control <- p.planControl(ctx) }()
	shards := each(p.shardList(), p.shardPlanner(ctx))
	plan := &Plan{
		shapes: map[string][]*schema.Table{}, captured: map[string][]*schema.Table{}, unsure: map[string]error{},
		Servers: []*ServerPlan{<-kafka},
	}
	p.planTables(ctx, plan, shards)
	for _, shard := range shards {
		plan.Servers = append(plan.Servers, shard.ServerPlan)
	}
	// Without all shapes, the targets' own findings would only echo the shards'.
	if slices.ContainsFunc(shards, func(s *shardPlan) bool { return len(s.blockers) > 0 }) {
		plan.shapes = nil
	}
	// The control database comes last: its record tells running processes that all else is ready.
	plan.Servers = append(append(plan.Servers, p.planTargets(ctx, plan, rebuilding)...), <-control)
	p.flagPoolers(ctx, plan)
	return plan
}
