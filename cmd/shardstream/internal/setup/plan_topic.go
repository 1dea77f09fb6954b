package setup

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/shardstream/shardstream/internal/broker"
)

// checkTopic looks for settings that would lose records, since someone else may have created the topic. It gives all of
// the topic's settings, or nil if they cannot be read.
func (p planner) checkTopic(ctx context.Context, plan *ServerPlan, topic string) map[string]string {
	settings, err := p.Kafka.TopicSettings(ctx, topic)
	if err != nil {
		plan.warn("%v: allow DescribeConfigs, so that its settings can be checked", err)
		return nil
	}
	policy, wanted := settings["cleanup.policy"], "compact"
	if topic == p.Kafka.Changes {
		wanted = "delete"
		p.checkRetention(plan, settings)
	}
	if policy != wanted {
		plan.block("topic %s has cleanup.policy=%s, which loses records that are needed: set it to %s",
			topic, policy, wanted)
	}
	if limit, err := strconv.Atoi(settings["max.message.bytes"]); err == nil && limit < broker.LeastMessageLimit {
		plan.block("topic %s has max.message.bytes=%d: raise it to at least %d", topic, limit, broker.LeastMessageLimit)
	}
	return settings
}

func (p planner) checkRetention(plan *ServerPlan, settings map[string]string) {
	const risk = "and a target that falls further behind needs a rebuild"
	ms, err := strconv.ParseInt(settings["retention.ms"], 10, 64)
	if err == nil && ms >= 0 && ms < p.Config.Kafka.Retention.Milliseconds() {
		plan.warn("topic %s keeps records for %s, %s: raise its retention.ms, or lower kafka.retention to match",
			p.Kafka.Changes, time.Duration(ms)*time.Millisecond, risk)
	}
	if limit, err := strconv.ParseInt(settings["retention.bytes"], 10, 64); err == nil && limit >= 0 {
		plan.warn("topic %s keeps %d bytes a partition, %s: set its retention.bytes to -1, or see that a backfill fits",
			p.Kafka.Changes, limit, risk)
	}
}

// weakness names the setting under which the loss of one broker can lose acknowledged records, or is empty.
func weakness(replicas int, settings map[string]string) string {
	if replicas < 3 {
		return fmt.Sprintf("replication factor %d", replicas)
	}
	if inSync, err := strconv.Atoi(settings["min.insync.replicas"]); err == nil && inSync < 2 {
		return fmt.Sprintf("min.insync.replicas=%d", inSync)
	}
	if settings["unclean.leader.election.enable"] == "true" {
		return "unclean.leader.election.enable=true"
	}
	return ""
}

func createCommand(topic kafka.TopicConfig) string {
	command := fmt.Sprintf("kafka-topics.sh --create --topic %s --partitions %d --replication-factor %d",
		topic.Topic, topic.NumPartitions, topic.ReplicationFactor)
	for _, entry := range topic.ConfigEntries {
		command += " --config " + entry.ConfigName + "=" + entry.ConfigValue
	}
	return command
}
