package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/retry"
)

// Topics describes the pipeline's topics as setup creates them.
func (c *Client) Topics(ctx context.Context) ([]kafka.TopicConfig, error) {
	cluster, err := c.admin.Metadata(ctx, &kafka.MetadataRequest{Topics: []string{}})
	if err != nil {
		return nil, c.failed("connect", err)
	}
	replication := cmp.Or(c.settings.Replication, min(3, len(cluster.Brokers)))
	topic := func(name string, partitions int, settings ...kafka.ConfigEntry) kafka.TopicConfig {
		return kafka.TopicConfig{
			Topic: name, NumPartitions: partitions, ReplicationFactor: replication,
			ConfigEntries: append(settings, setting("min.insync.replicas", min(2, max(1, replication-1))),
				setting("unclean.leader.election.enable", false)),
		}
	}
	retention, compact := c.settings.Retention, setting("cleanup.policy", "compact")
	return []kafka.TopicConfig{
		topic(c.Changes, c.settings.Partitions, setting("cleanup.policy", "delete"),
			setting("retention.ms", retention.Milliseconds()),
			// Kafka deletes only entire segments, so their age adds to the time that a deleted row's values are kept.
			setting("segment.ms", min(24*time.Hour, retention).Milliseconds())),
		topic(c.Schemas, 1, compact),
		// This topic gets a record for each heartbeat. Only closed segments are compacted, so close them soon.
		topic(c.State, 1, compact, setting("segment.ms", (10*time.Minute).Milliseconds())),
	}, nil
}

func setting(name string, value any) kafka.ConfigEntry {
	return kafka.ConfigEntry{ConfigName: name, ConfigValue: fmt.Sprint(value)}
}

// CreateTopic returns once the topic can be used. With dryRun it only asks whether the broker would agree.
func (c *Client) CreateTopic(ctx context.Context, topic kafka.TopicConfig, dryRun bool) error {
	res, err := c.admin.CreateTopics(ctx, &kafka.CreateTopicsRequest{
		Topics: []kafka.TopicConfig{topic}, ValidateOnly: dryRun,
	})
	if err == nil && !errors.Is(res.Errors[topic.Topic], kafka.TopicAlreadyExists) {
		err = res.Errors[topic.Topic]
	}
	if err != nil || dryRun {
		return c.failed("create topic "+topic.Topic, err)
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
			// The broker has answered, so the connections are kept.
			return nil, blame.On("describe topic "+topic, resource.Error)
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
