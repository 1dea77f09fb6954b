package setup

import (
	"context"
	"fmt"

	"github.com/segmentio/kafka-go"
)

// checkTopic looks for settings that would lose records, since someone else may have created or altered the topic.
func (p planner) checkTopic(ctx context.Context, plan *ServerPlan, topic string) {
	found, err := p.Kafka.InspectTopic(ctx, topic)
	if err != nil {
		plan.warn("%v: allow DescribeConfigs, so that its settings can be checked", err)
	}
	for _, failure := range found.Broken {
		plan.block("%v", failure)
	}
	for _, failure := range found.Risks {
		plan.warn("%v", failure)
	}
}

func createCommand(topic kafka.TopicConfig) string {
	command := fmt.Sprintf("kafka-topics.sh --create --topic %s --partitions %d --replication-factor %d",
		topic.Topic, topic.NumPartitions, topic.ReplicationFactor)
	for _, entry := range topic.ConfigEntries {
		command += " --config " + entry.ConfigName + "=" + entry.ConfigValue
	}
	return command
}
