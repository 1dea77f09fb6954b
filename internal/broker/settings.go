package broker

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/rs/zerolog"
	"github.com/segmentio/kafka-go"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/retry"
)

// settingsRecheck is a third of the time that the brokers' log cleaner sleeps by default.
const settingsRecheck = 5 * time.Second

// TopicFindings is what is wrong with the settings of a topic.
type TopicFindings struct {
	// Broken are the settings under which records are lost or refused.
	Broken precondition.Failures
	// Risks are those that an operator may have chosen with reason, such as to free a disk or to end an outage.
	Risks precondition.Failures

	topic string
	// mends has the right value for each of Broken.
	mends []kafka.IncrementalAlterConfigsRequestConfig
}

// InspectTopic checks the settings of one of the pipeline's topics.
func (c *Client) InspectTopic(ctx context.Context, topic string) (*TopicFindings, error) {
	found := &TopicFindings{topic: topic}
	partitions, err := c.Partitions(ctx, topic)
	if err != nil {
		return found, err
	}
	settings, err := c.TopicSettings(ctx, topic)
	if err != nil {
		return found, err
	}
	number := func(name string) (int64, bool) {
		n, err := strconv.ParseInt(settings[name], 10, 64)
		return n, err == nil
	}
	rule, policy := precondition.TopicCompacted, "compact"
	if topic == c.Changes {
		rule, policy = precondition.TopicNotCompacted, "delete"
		found.checkRetention(number, c.settings.Retention)
	}
	if settings["cleanup.policy"] != policy {
		found.addBroken(rule, "cleanup.policy", settings, "loses records that are needed", policy)
	}
	if limit, given := number("max.message.bytes"); given && limit < LeastMessageLimit {
		found.addBroken(precondition.TopicMessageSize, "max.message.bytes", settings, "refuses capture's batches",
			strconv.Itoa(LeastMessageLimit))
	}
	const weak = "topic %s has %s=%s, and so can lose acknowledged records with one broker"
	inSync, given := number("min.insync.replicas")
	found.Risks.Add(precondition.TopicDurability, given && inSync < 2 && len(partitions[0].Replicas) >= 3,
		fmt.Sprintf(weak, topic, "min.insync.replicas", settings["min.insync.replicas"]), "set it to 2")
	found.Risks.Add(precondition.TopicDurability, settings["unclean.leader.election.enable"] == "true",
		fmt.Sprintf(weak, topic, "unclean.leader.election.enable", "true"),
		"set it to false, and run `shardstream verify --repair` if a leader has changed meanwhile")
	return found, nil
}

func (f *TopicFindings) addBroken(
	rule *precondition.Precondition, name string, settings map[string]string, harm, wanted string,
) {
	f.Broken.Add(rule, true, fmt.Sprintf("topic %s has %s=%s, which %s", f.topic, name, settings[name], harm),
		"run kafka-configs.sh --alter --topic %s --add-config %s=%s", f.topic, name, wanted)
	f.mends = append(f.mends, kafka.IncrementalAlterConfigsRequestConfig{
		Name: name, Value: wanted, ConfigOperation: kafka.ConfigOperationSet,
	})
}

func (f *TopicFindings) checkRetention(number func(name string) (int64, bool), wanted time.Duration) {
	const behind = "and a target that falls further behind needs a rebuild"
	ms, given := number("retention.ms")
	f.Risks.Add(precondition.TopicRetention, given && ms >= 0 && ms < wanted.Milliseconds(),
		fmt.Sprintf("topic %s keeps records for %s, %s", f.topic, time.Duration(ms)*time.Millisecond, behind),
		"raise its retention.ms, or lower kafka.retention to match")
	f.Risks.Add(precondition.TopicRetention, given && (ms < 0 || ms > wanted.Milliseconds()),
		fmt.Sprintf("topic %s has retention.ms=%d, so deleted values outlast the erasure deadline", f.topic, ms),
		"set it to %d, or raise kafka.retention to match", wanted.Milliseconds())
	limit, given := number("retention.bytes")
	f.Risks.Add(precondition.TopicRetention, given && limit >= 0,
		fmt.Sprintf("topic %s keeps %d bytes a partition, %s", f.topic, limit, behind),
		"set its retention.bytes to -1, or see that a backfill fits")
}

// InspectTopics checks all of the pipeline's topics. It leaves out those whose settings the ACLs hide, which check
// warns of.
func (c *Client) InspectTopics(ctx context.Context) (all []*TopicFindings, failed error) {
	for _, topic := range []string{c.Changes, c.Schemas, c.State} {
		if found, err := c.InspectTopic(ctx, topic); err == nil {
			all = append(all, found)
		} else if !errors.Is(err, kafka.TopicAuthorizationFailed) {
			return all, err
		}
	}
	return all, nil
}

// GuardTopics puts back the broken settings of the pipeline's topics, and logs each finding once, until the context
// ends. It is not for setup, which can meet another application's topic under the same name.
func (c *Client) GuardTopics(ctx context.Context, log zerolog.Logger) {
	for logged := map[string]bool{}; retry.Sleep(ctx, settingsRecheck) == nil; {
		all, _ := c.InspectTopics(ctx) // capture reports an outage or a missing topic
		current := map[string]bool{}
		warn := func(err error, message string) {
			current[err.Error()] = true
			if !logged[err.Error()] {
				log.Warn().Err(err).Msg(message)
			}
		}
		for _, found := range all {
			for _, risk := range found.Risks {
				warn(risk, "a topic has a risky setting")
			}
			if len(found.Broken) == 0 {
				continue
			}
			if err := c.mend(ctx, found); err != nil {
				warn(errors.Join(err, found.Broken.Err()), "cannot put back a topic's setting")
			} else {
				warn(found.Broken.Err(), "put back a topic's setting")
			}
		}
		logged = current
	}
}

func (c *Client) mend(ctx context.Context, found *TopicFindings) error {
	res, err := c.admin.IncrementalAlterConfigs(ctx, &kafka.IncrementalAlterConfigsRequest{
		Resources: []kafka.IncrementalAlterConfigsRequestResource{
			{ResourceType: kafka.ResourceTypeTopic, ResourceName: found.topic, Configs: found.mends},
		},
	})
	if err == nil && len(res.Resources) > 0 {
		err = res.Resources[0].Error
	}
	return blame.On("alter topic "+found.topic, err)
}
