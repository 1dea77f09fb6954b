package setup

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/sink/managed"
)

// ServerPlan is a Plan's part for one server. Each problem and warning ends in its fix.
type ServerPlan struct {
	Name     string         `json:"name"`
	Problems []string       `json:"problems"`
	Warnings []string       `json:"warnings"`
	Steps    []managed.Step `json:"-"`

	// blockers are those of the Problems under which setup changes nothing, each after the server's name.
	blockers []error
	// db is where addSQL's statements run.
	db pg.Querier
}

func newServerPlan(name string, db pg.Querier) *ServerPlan {
	return &ServerPlan{Name: name, Problems: []string{}, Warnings: []string{}, db: db}
}

// addSQL adds a step for each statement that is not empty.
func (s *ServerPlan) addSQL(statements ...string) {
	for _, sql := range statements {
		if sql != "" {
			s.Steps = append(s.Steps, managed.SQLStep(s.db, sql))
		}
	}
}

// block records a problem under which setup changes nothing, on any server.
func (s *ServerPlan) block(format string, args ...any) {
	s.problem(format, args...)
	s.blockers = append(s.blockers, blame.On(s.Name, fmt.Errorf(format, args...)))
}

// problem records a problem of one table, which keeps no command from acting on the others.
func (s *ServerPlan) problem(format string, args ...any) {
	s.Problems = append(s.Problems, fmt.Sprintf(format, args...))
}

// warn records a warning once. With a schema for each tenant, many relations can give the same one.
func (s *ServerPlan) warn(format string, args ...any) {
	s.Warnings = lists.AppendNew(s.Warnings, fmt.Sprintf(format, args...))
}

// report records the failures of preconditions.
func (s *ServerPlan) report(as severity, failures ...precondition.Failures) {
	for _, failure := range slices.Concat(failures...) {
		as(s, "%v", failure)
	}
}

// failed tells whether there is an error, and records it as a problem that blocks setup.
func (s *ServerPlan) failed(err error) bool {
	if errors.Is(err, context.DeadlineExceeded) {
		s.block("%v: it did not answer; check that it is up, and its address", err)
	} else if err != nil {
		s.block("%v", err)
	}
	return err != nil
}

// apply runs this server's steps alone, unless it has a problem that blocks them.
func (s *ServerPlan) apply(ctx context.Context) error {
	return (&Plan{Servers: []*ServerPlan{s}}).Apply(ctx, pipeline.Unreported)
}
