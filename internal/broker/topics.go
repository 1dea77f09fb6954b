package broker

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/shardstream/shardstream/internal/retry"
)

// Topics describes the pipeline's topics as setup creates them.
func (c *Client) Topics(ctx context.Context) ([]kafka.TopicConfig, error) {
	cluster, err := c.admin.Metadata(ctx, &kafka.MetadataRequest{Topics: []string{}})
	if err != nil {
		return nil, c.failed("connect", err)
	}
	replication := c.settings.Replication
	if replication == 0 {
		replication = min(3, len(cluster.Brokers))
	}
	milliseconds := func(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }
	topic := func(name string, partitions int, settings ...string) kafka.TopicConfig {
		settings = append(settings, "min.insync.replicas", strconv.Itoa(min(2, max(1, replication-1))), "unclean.leader.election.enable", "false")
		t := kafka.TopicConfig{Topic: name, NumPartitions: partitions, ReplicationFactor: replication}
		for i := 0; i < len(settings); i += 2 {
			t.ConfigEntries = append(t.ConfigEntries, kafka.ConfigEntry{ConfigName: settings[i], ConfigValue: settings[i+1]})
		}
		return t
	}
	return []kafka.TopicConfig{
		// Kafka deletes whole segments, so their age adds to the time that a deleted row's values are kept.
		topic(c.Changes, c.settings.Partitions, "cleanup.policy", "delete", "retention.ms", milliseconds(c.settings.Retention),
			"segment.ms", milliseconds(min(24*time.Hour, c.settings.Retention))),
		topic(c.Schemas, 1, "cleanup.policy", "compact"),
		// Only closed segments are compacted, and capture reads this topic whenever it connects.
		topic(c.State, 1, "cleanup.policy", "compact", "segment.ms", milliseconds(10*time.Minute)),
	}, nil
}

// CreateTopic returns once the topic can be used. With dryRun it only asks whether the broker would agree.
func (c *Client) CreateTopic(ctx context.Context, topic kafka.TopicConfig, dryRun bool) error {
	res, err := c.admin.CreateTopics(ctx, &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{topic}, ValidateOnly: dryRun})
	if err == nil && !errors.Is(res.Errors[topic.Topic], kafka.TopicAlreadyExists) {
		err = res.Errors[topic.Topic]
	}
	if err != nil {
		return c.failed("create topic "+topic.Topic, err)
	}
	if dryRun {
		return nil
	}
	return retry.For(ctx, 3*requestTimeout, func() error {
		_, err := c.Spans(ctx, topic.Topic)
		return err
	})
}

// TopicSettings reads a topic's effective settings.
func (c *Client) TopicSettings(ctx context.Context, topic string) (map[string]string, error) {
	res, err := c.admin.DescribeConfigs(ctx, &kafka.DescribeConfigsRequest{
		Resources: []kafka.DescribeConfigRequestResource{{ResourceType: kafka.ResourceTypeTopic, ResourceName: topic}},
	})
	if err != nil {
		return nil, c.failed("describe topic "+topic, err)
	}
	settings := map[string]string{}
	for _, resource := range res.Resources {
		if resource.Error != nil {
			return nil, c.failed("describe topic "+topic, resource.Error)
		}
		for _, entry := range resource.ConfigEntries {
			settings[entry.ConfigName] = entry.ConfigValue
		}
	}
	return settings, nil
}

// DeleteTopics deletes those of the pipeline's topics that exist, and returns once they are gone.
func (c *Client) DeleteTopics(ctx context.Context) error {
	res, err := c.admin.DeleteTopics(ctx, &kafka.DeleteTopicsRequest{Topics: []string{c.Changes, c.Schemas, c.State}})
	if err != nil {
		return c.failed("delete topics", err)
	}
	for topic, err := range res.Errors {
		if err != nil && !errors.Is(err, kafka.UnknownTopicOrPartition) {
			return c.failed("delete topic "+topic, err)
		}
		if err := retry.For(ctx, 3*requestTimeout, func() error { return c.requireGone(ctx, topic) }); err != nil {
			return err
		}
	}
	return nil
}

func (c *Client) requireGone(ctx context.Context, topic string) error {
	switch _, err := c.Partitions(ctx, topic); {
	case errors.Is(err, ErrNoTopic):
		return nil
	case err != nil:
		return err
	}
	return c.failed("delete topic "+topic, errors.New("the brokers still list it"))
}
