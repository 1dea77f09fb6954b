// Package status reports the state of a pipeline: the status command, the metrics of the whole pipeline, and the data
// of the status page. All of it comes from asking the shards, Kafka and the targets, and none from a running process.
// So it is right whichever processes run the roles, and also when none does.
//
// Read status.go first, then stalls.go. Monitor, in monitor.go, serves those who ask repeatedly.
package status

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/cmd/shardstream/internal/reshard"
	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
)

// timeout bounds the reading of all servers.
const timeout = 3 * time.Second

// unreachable is the state of any server that has not answered.
const unreachable = "unreachable"

// Status is the pipeline as its servers show it. It needs no running process.
type Status struct {
	Name      string    `json:"name"`
	At        time.Time `json:"at"`
	Shards    []Shard   `json:"shards"`
	Kafka     Kafka     `json:"kafka"`
	Targets   []Target  `json:"targets"`
	Control   Control   `json:"control"`
	Audit     Audit     `json:"audit"`
	Processes Processes `json:"processes"`
	// Notes tell of tables that are left out, renamed or gone, and of risky settings. They are not problems.
	Notes []string `json:"notes"`
	// Move is the open move, or nil.
	Move *reshard.Status `json:"move,omitempty"`
	// Traffic is set only by a Monitor that has been listening to the stream.
	Traffic *Traffic `json:"traffic,omitempty"`
}

// Kafka is the topic of changes.
type Kafka struct {
	// State is up, missing (the topic is) or unreachable.
	State      string   `json:"state"`
	Topic      string   `json:"topic"`
	Partitions int      `json:"partitions"`
	Problems   []string `json:"problems"`

	// notes tell of risky settings.
	notes []string
}

// Control is the control database.
type Control struct {
	// State is up or unreachable.
	State    string   `json:"state"`
	Problems []string `json:"problems"`
}

// Problems lists all that needs an operator, each after the name of its server.
func (s *Status) Problems() []string {
	all := []string{}
	add := func(server string, problems []string) {
		for _, problem := range problems {
			all = append(all, server+": "+problem)
		}
	}
	for _, shard := range s.Shards {
		add("shard "+shard.Name, shard.Problems)
	}
	add("kafka", s.Kafka.Problems)
	for _, target := range s.Targets {
		add(target.Name, target.Problems)
	}
	add("control database", s.Control.Problems)
	add("audit", s.Audit.Problems)
	add("processes", s.Processes.Problems)
	if s.Move != nil && s.Move.Problem != "" {
		add(fmt.Sprint("move ", s.Move.Move), []string{s.Move.Problem})
	}
	return all
}

type reader struct{ *pipeline.Pipeline }

// Read asks all servers at once. One that does not answer in time is reported as unreachable.
func Read(ctx context.Context, p *pipeline.Pipeline) *Status { return reader{p}.read(ctx) }

func (p reader) read(ctx context.Context) *Status {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	status := &Status{
		Name: p.Config.Name, At: time.Now().UTC(),
		Shards: make([]Shard, len(p.Shards)), Targets: make([]Target, len(p.Targets)),
	}
	var asking sync.WaitGroup
	goal := sync.OnceValue(func() fence.Goal { return p.fenceGoal(ctx) })
	for i, shard := range p.ShardList() {
		asking.Go(func() { status.Shards[i] = p.shardStatus(ctx, shard, goal) })
	}
	tables := sync.OnceValue(func() pipeline.CapturedTables {
		ctx, cancel := context.WithTimeout(ctx, timeout/2)
		defer cancel()
		tables, _ := p.ListTables(ctx) // the shards and the control database report their own errors
		return tables
	})
	for i, target := range p.Targets {
		asking.Go(func() { status.Targets[i] = p.targetStatus(ctx, target, tables) })
	}
	asking.Go(func() { status.Kafka = p.kafkaStatus(ctx) })
	asking.Go(func() { status.Control, status.Move = p.controlStatus(ctx) })
	asking.Go(func() { status.Audit = p.auditStatus(ctx) })
	var recent *control.Recent
	asking.Go(func() {
		// The control database reports its own errors.
		if read, err := p.Control.ReadRecent(ctx, source.StallLimit); err == nil {
			recent = &read
		}
	})
	var roster control.Roster
	asking.Go(func() { roster, _ = p.Control.ReadRoster(ctx) }) // the same goes for this
	asking.Wait()
	status.addReaders(roster)
	status.addStalls(p.Config, recent)
	status.Notes = append(status.notes(p.Config), status.Kafka.notes...)
	status.addConflicts()
	return status
}

func (p reader) kafkaStatus(ctx context.Context) Kafka {
	// Ask for offsets, because kafka-go would answer a request for metadata from its cache.
	spans, err := p.Kafka.Spans(ctx, p.Kafka.Changes)
	status := Kafka{State: "up", Topic: p.Kafka.Changes, Partitions: len(spans), Problems: problemsOf(err)}
	switch {
	case errors.Is(err, broker.ErrNoTopic):
		status.State = "missing"
	case err != nil:
		status.State = unreachable
	default:
		topics, err := p.Kafka.InspectTopics(ctx)
		status.Problems = problemsOf(err)
		for _, found := range topics {
			status.Problems = append(status.Problems, lists.Map(found.Broken, precondition.Failure.Error)...)
			status.notes = append(status.notes, lists.Map(found.Risks, precondition.Failure.Error)...)
		}
	}
	return status
}

func (p reader) controlStatus(ctx context.Context) (Control, *reshard.Status) {
	if err := p.Control.Pool.Ping(ctx); err != nil {
		return Control{State: unreachable, Problems: problemsOf(err)}, nil
	}
	inspection, err := p.Control.Inspect(ctx, p.Shards)
	if err != nil {
		return Control{State: "up", Problems: problemsOf(err)}, nil
	}
	if found := inspection.Failures(); len(found) > 0 {
		return Control{State: "up", Problems: lists.Map(found, precondition.Failure.Error)}, nil
	}
	move, err := reshard.New(p.Pipeline).Status(ctx)
	if err != nil || !move.Open {
		move = nil
	}
	if errors.Is(err, pg.ErrNotSetUp) {
		err = nil // the shards report that setup has not run
	}
	return Control{State: "up", Problems: problemsOf(err)}, move
}

// problemsOf turns an error into a list of problems. The list is never nil, so that JSON shows it as [].
func problemsOf(err error) []string {
	switch {
	case err == nil:
		return []string{}
	case errors.Is(err, context.DeadlineExceeded):
		return []string{fmt.Sprintf("no answer within %s: %v", timeout, err)}
	}
	return []string{err.Error()}
}
