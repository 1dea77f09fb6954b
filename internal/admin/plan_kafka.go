package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/segmentio/kafka-go"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/sink"
)

func (p *Pipeline) planKafka(ctx context.Context) *ServerPlan {
	plan := newServerPlan("kafka")
	topics, err := p.Kafka.Topics(ctx)
	if err != nil {
		plan.problem("%v: check that the brokers are up, and kafka.brokers, tls and sasl", err)
		return plan
	}
	existing := map[string]int{}
	for _, topic := range topics {
		partitions, err := p.Kafka.Partitions(ctx, topic.Topic)
		switch {
		case errors.Is(err, broker.ErrNoTopic):
			if err := p.Kafka.CreateTopic(ctx, topic, true); err != nil {
				plan.problem("%v: correct kafka.replication or the ACLs, or have it created with %s", err, describeTopic(topic))
			}
			plan.Steps = append(plan.Steps, sink.Step{Text: "-- " + describeTopic(topic), Run: func(ctx context.Context) error {
				return p.Kafka.CreateTopic(ctx, topic, false)
			}})
		case !plan.failed(err):
			existing[topic.Topic] = len(partitions)
			p.checkTopic(ctx, plan, topic.Topic, len(partitions[0].Replicas))
		}
	}
	var state broker.State
	if existing[p.Kafka.State] > 0 {
		state, err = p.Kafka.ReadState(ctx)
		plan.failed(err)
	}
	p.planPartitions(plan, state.Partitions, existing[p.Kafka.Changes])
	return plan
}

// planPartitions pins the count once. A topic that is made anew keeps it, because running readers hash over it.
func (p *Pipeline) planPartitions(plan *ServerPlan, pinned, existing int) {
	count := cmp.Or(existing, p.Config.Kafka.Partitions)
	switch {
	case pinned > count:
		plan.problem("topic %s needs the %d partitions that keys are hashed over, and has %d: add partitions, or set kafka.partitions to %d",
			p.Kafka.Changes, pinned, count, pinned)
	case pinned == 0:
		plan.Steps = append(plan.Steps, sink.Step{
			Text: fmt.Sprintf("-- record in topic %s that keys are hashed over %d partitions (only setup can)", p.Kafka.State, count),
			Run:  func(ctx context.Context) error { return p.Kafka.PinPartitions(ctx, count) },
		})
	}
}

func describeTopic(topic kafka.TopicConfig) string {
	words := []string{fmt.Sprintf("kafka-topics.sh --create --topic %s --partitions %d --replication-factor %d", topic.Topic, topic.NumPartitions, topic.ReplicationFactor)}
	for _, entry := range topic.ConfigEntries {
		words = append(words, "--config", entry.ConfigName+"="+entry.ConfigValue)
	}
	return strings.Join(words, " ")
}

// checkTopic looks for settings that would lose records, in a topic that someone else may have made.
func (p *Pipeline) checkTopic(ctx context.Context, plan *ServerPlan, topic string, replicas int) {
	settings, err := p.Kafka.TopicSettings(ctx, topic)
	if err != nil {
		plan.warn("%v: allow DescribeConfigs, so that its settings can be checked", err)
		return
	}
	policy, wanted := settings["cleanup.policy"], "compact"
	if topic == p.Kafka.Changes {
		wanted = "delete"
	}
	if policy != wanted {
		plan.problem("topic %s has cleanup.policy=%s, which loses records that are needed: set it to %s", topic, policy, wanted)
	}
	if limit, err := strconv.Atoi(settings["max.message.bytes"]); err == nil && limit < broker.LeastMessageLimit {
		plan.problem("topic %s has max.message.bytes=%d: raise it to at least %d", topic, limit, broker.LeastMessageLimit)
	}
	if topic != p.Kafka.Changes {
		return
	}
	if inSync, _ := strconv.Atoi(settings["min.insync.replicas"]); replicas < 3 || inSync < 2 || settings["unclean.leader.election.enable"] == "true" {
		plan.warn("topic %s can lose records with one broker, and targets would then need a rebuild: "+
			"in production give it 3 replicas, min.insync.replicas=2 and no unclean leader election", topic)
	}
}
