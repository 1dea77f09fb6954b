package admin

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/shardstream/shardstream/internal/broker"
)

// checkTopic looks for settings that would lose records, in a topic that someone else may have made. It returns them all.
func (p *Pipeline) checkTopic(ctx context.Context, plan *ServerPlan, topic string) map[string]string {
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
		plan.problem("topic %s has cleanup.policy=%s, which loses records that are needed: set it to %s", topic, policy, wanted)
	}
	if limit, err := strconv.Atoi(settings["max.message.bytes"]); err == nil && limit < broker.LeastMessageLimit {
		plan.problem("topic %s has max.message.bytes=%d: raise it to at least %d", topic, limit, broker.LeastMessageLimit)
	}
	return settings
}

func (p *Pipeline) checkRetention(plan *ServerPlan, settings map[string]string) {
	const risk = "and a target that falls further behind needs a rebuild"
	if ms, err := strconv.ParseInt(settings["retention.ms"], 10, 64); err == nil && ms >= 0 && ms < p.Config.Kafka.Retention.Milliseconds() {
		plan.warn("topic %s keeps records for %s, %s: raise its retention.ms, or lower kafka.retention to match",
			p.Kafka.Changes, time.Duration(ms)*time.Millisecond, risk)
	}
	if limit, err := strconv.ParseInt(settings["retention.bytes"], 10, 64); err == nil && limit >= 0 {
		plan.warn("topic %s keeps %d bytes a partition, %s: set its retention.bytes to -1, or see that a backfill fits", p.Kafka.Changes, limit, risk)
	}
}

// weakness names what lets a topic lose acknowledged records with one broker, or is empty.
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

func describeTopic(topic kafka.TopicConfig) string {
	words := []string{fmt.Sprintf("kafka-topics.sh --create --topic %s --partitions %d --replication-factor %d", topic.Topic, topic.NumPartitions, topic.ReplicationFactor)}
	for _, entry := range topic.ConfigEntries {
		words = append(words, "--config", entry.ConfigName+"="+entry.ConfigValue)
	}
	return strings.Join(words, " ")
}
