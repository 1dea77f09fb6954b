package admin

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/reshard"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/managed"
)

const statusTimeout = 3 * time.Second

// unreachable is the state of any server that has not answered.
const unreachable = "unreachable"

// Status is the pipeline as its servers show it. It needs no running process.
type Status struct {
	Name    string         `json:"name"`
	At      time.Time      `json:"at"`
	Shards  []ShardStatus  `json:"shards"`
	Kafka   KafkaStatus    `json:"kafka"`
	Targets []TargetStatus `json:"targets"`
	Control ControlStatus  `json:"control"`
	// Notes tell of tables that are left out, renamed or gone. They are not problems.
	Notes []string `json:"notes"`
	// Move is the one that is open, if any is.
	Move *reshard.Status `json:"move,omitempty"`
	// Traffic is set only by a Monitor that has been listening to the stream.
	Traffic *Traffic `json:"traffic,omitempty"`
}

// KafkaStatus is the topic of changes.
type KafkaStatus struct {
	// State is up, missing (the topic is) or unreachable.
	State      string   `json:"state"`
	Topic      string   `json:"topic"`
	Partitions int      `json:"partitions"`
	Problems   []string `json:"problems"`
}

// ControlStatus is the control database.
type ControlStatus struct {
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
	if s.Move != nil && s.Move.Problem != "" {
		add(fmt.Sprint("move ", s.Move.Move), []string{s.Move.Problem})
	}
	return all
}

// Troubled tells whether anything needs an operator.
func (s *Status) Troubled() bool { return len(s.Problems()) > 0 }

// Status asks all servers at once. One that does not answer is reported as such.
func (p *Pipeline) Status(ctx context.Context) *Status {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	status := &Status{Name: p.Config.Name, At: time.Now().UTC()}
	var asking sync.WaitGroup
	asking.Go(func() {
		status.Shards = each(p.shardList(), func(shard *source.Shard) ShardStatus { return p.shardStatus(ctx, shard) })
	})
	tables := sync.OnceValue(func() capturedTables {
		ctx, cancel := context.WithTimeout(ctx, statusTimeout/2)
		defer cancel()
		tables, _ := p.capturedTables(ctx) // the shards and the control database report their own errors
		return tables
	})
	asking.Go(func() {
		status.Targets = each(p.Targets, func(target managed.Target) TargetStatus { return p.targetStatus(ctx, target, tables) })
	})
	asking.Go(func() { status.Kafka = p.kafkaStatus(ctx) })
	asking.Go(func() { status.Control, status.Move = p.controlStatus(ctx) })
	asking.Wait()
	status.Notes = status.notes(p.Config)
	status.addConflicts()
	return status
}

func (p *Pipeline) kafkaStatus(ctx context.Context) KafkaStatus {
	// Offsets, because kafka-go answers a question about metadata from its cache.
	spans, err := p.Kafka.Spans(ctx, p.Kafka.Changes)
	status := KafkaStatus{State: "up", Topic: p.Kafka.Changes, Partitions: len(spans), Problems: problemsOf(err)}
	if errors.Is(err, broker.ErrNoTopic) {
		status.State = "missing"
	} else if err != nil {
		status.State = unreachable
	}
	return status
}

func (p *Pipeline) controlStatus(ctx context.Context) (ControlStatus, *reshard.Status) {
	if err := p.Control.Pool.Ping(ctx); err != nil {
		return ControlStatus{State: unreachable, Problems: problemsOf(err)}, nil
	}
	move, err := p.Resharder().Status(ctx)
	if err != nil || !move.Open {
		move = nil
	}
	if errors.Is(err, pg.ErrNotSetUp) {
		err = nil // the shards say so, and nothing else waits for it
	}
	return ControlStatus{State: "up", Problems: problemsOf(err)}, move
}

// problemsOf is empty for no error.
func problemsOf(err error) []string {
	switch {
	case err == nil:
		return []string{}
	case errors.Is(err, context.DeadlineExceeded):
		return []string{fmt.Sprintf("no answer within %s: %v", statusTimeout, err)}
	}
	return []string{err.Error()}
}
