package broker

import (
	"context"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
)

// sessionTimeout is the lowest that brokers accept by default. It is how long a killed process keeps its partitions.
const sessionTimeout = 6 * time.Second

// Assignment is the partitions of the changes topic that this process holds in a group.
type Assignment struct {
	Partitions []int
	// Commit records offsets in the group, for Kafka's lag tools only. Targets resume from their own checkpoints.
	Commit func(offsets map[int]int64) error
}

// Share joins a consumer group and calls work for each assignment, with a context that ends at the next rebalance.
// It returns at the first error of the group.
func (c *Client) Share(ctx context.Context, group string, work func(context.Context, Assignment)) error {
	// Joining would create a missing topic, with the broker's defaults.
	if _, err := c.Partitions(ctx, c.Changes); err != nil {
		return err
	}
	member, err := kafka.NewConsumerGroup(kafka.ConsumerGroupConfig{
		ID: group, Brokers: c.settings.Brokers, Topics: []string{c.Changes},
		Dialer: &kafka.Dialer{
			ClientID: c.transport.ClientID, Timeout: dialTimeout, TLS: c.transport.TLS, SASLMechanism: c.transport.SASL,
		},
		GroupBalancers: []kafka.GroupBalancer{kafka.RoundRobinGroupBalancer{}},
		SessionTimeout: sessionTimeout, RebalanceTimeout: sessionTimeout, HeartbeatInterval: time.Second,
		JoinGroupBackoff: 200 * time.Millisecond,
	})
	if err != nil {
		return c.failed("group "+group, err)
	}
	// An unreachable coordinator must not hold up a shutdown. Close always gives nil.
	defer parallel.WaitAtMost(time.Second, func() { _ = member.Close() })
	for {
		generation, err := member.Next(ctx)
		if err != nil {
			return c.failed("group "+group, err)
		}
		assignment := Assignment{
			Partitions: lists.Map(generation.Assignments[c.Changes], func(p kafka.PartitionAssignment) int {
				return p.ID
			}),
			Commit: func(offsets map[int]int64) error {
				return generation.CommitOffsets(map[string]map[int]int64{c.Changes: offsets})
			},
		}
		held, release := context.WithCancel(ctx)
		finished := make(chan struct{})
		generation.Start(func(generation context.Context) {
			select {
			case <-generation.Done():
				release()
				<-finished
			case <-finished:
			}
		})
		if len(assignment.Partitions) > 0 {
			work(held, assignment)
		} else {
			<-held.Done()
		}
		release()
		close(finished)
	}
}

// FindGroup fails if the ACLs keep this client out of a consumer group. It does not join.
func (c *Client) FindGroup(ctx context.Context, group string) error {
	res, err := c.admin.FindCoordinator(ctx, &kafka.FindCoordinatorRequest{Key: group})
	if err == nil {
		err = res.Error
	}
	return c.failed("group "+group, err)
}
