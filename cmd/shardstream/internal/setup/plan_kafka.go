package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/segmentio/kafka-go"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/replica"
)

func (p planner) planKafka(ctx context.Context) *ServerPlan {
	plan := newServerPlan("kafka", nil)
	topics, err := p.Kafka.Topics(ctx)
	if err != nil {
		plan.block("%v: check that the brokers are up, and kafka.brokers, tls and sasl", err)
		return plan
	}
	existing := map[string]int{}
	var weak []string
	refused := false
	for _, topic := range topics {
		partitions, err := p.Kafka.Partitions(ctx, topic.Topic)
		replicas := topic.ReplicationFactor
		switch {
		case errors.Is(err, kafka.TopicAuthorizationFailed):
			refused = true
		case errors.Is(err, broker.ErrNoTopic):
			if err := p.Kafka.CreateTopic(ctx, topic, true); err != nil {
				plan.block("%v: correct kafka.replication or the ACLs, or have it created with %s",
					err, createCommand(topic))
			}
			plan.Steps = append(plan.Steps, managed.Step{
				Text: "-- " + createCommand(topic),
				Run:  func(ctx context.Context) error { return p.Kafka.CreateTopic(ctx, topic, false) },
			})
		case !plan.failed(err):
			existing[topic.Topic] = len(partitions)
			replicas = len(partitions[0].Replicas)
			p.checkTopic(ctx, plan, topic.Topic)
		}
		if replicas < 3 {
			weak = append(weak, fmt.Sprintf("%s (replication factor %d)", topic.Topic, replicas))
		}
	}
	if refused {
		plan.block("the ACLs keep this client from the topics: %s", kafkaACLs(p.Config)[0])
	}
	// Other errors are ignored: a new cluster has no group coordinator until it is first asked for one.
	group := replica.MoveKind
	if len(p.Targets) > 0 {
		group = p.Targets[0].Name()
	}
	if errors.Is(p.Kafka.FindGroup(ctx, p.Config.Name+"."+group), kafka.GroupAuthorizationFailed) {
		plan.block("the ACLs keep this client from its consumer groups: %s", kafkaACLs(p.Config)[1])
	}
	if len(weak) > 0 && !refused {
		plan.warn("%s can lose records with one broker, and targets would then need a rebuild: "+
			"in production give each topic 3 replicas, min.insync.replicas=2 and no unclean leader election",
			strings.Join(weak, ", "))
	}
	var state broker.State
	if existing[p.Kafka.State] > 0 {
		state, err = p.Kafka.ReadState(ctx)
		plan.failed(err)
	}
	p.planPartitions(plan, state.Partitions, existing[p.Kafka.Changes])
	return plan
}

// planPartitions records, once, how many partitions keys are hashed over. A topic that is deleted and created again
// must have at least as many, because running captures go on using that number.
func (p planner) planPartitions(plan *ServerPlan, pinned, existing int) {
	count := cmp.Or(existing, p.Config.Kafka.Partitions)
	switch {
	case pinned > count:
		cause := fmt.Sprintf("topic %s needs the %d partitions that keys are hashed over, and has %d",
			p.Kafka.Changes, pinned, count)
		plan.failed(precondition.TopicPartitions.Failed(cause, "add partitions, or set kafka.partitions to %d", pinned))
	case pinned == 0:
		plan.Steps = append(plan.Steps, managed.Step{
			Text: fmt.Sprintf("-- record in topic %s that keys are hashed over %d partitions (only setup can)",
				p.Kafka.State, count),
			Run: func(ctx context.Context) error { return p.Kafka.PinPartitions(ctx, count) },
		})
	}
}
