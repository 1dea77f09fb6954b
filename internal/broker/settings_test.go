package broker

import (
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/precondition"
)

func TestBrokenTopicSettingsAreMendedAndRiskyOnesOnlyReported(t *testing.T) {
	t.Parallel()
	c := setUp(t, newClient(t, "lz4"))
	// expect waits, since brokers learn of new settings a moment after the controller has accepted them.
	expect := func(broken, risks []*precondition.Precondition) (all []*TopicFindings) {
		t.Helper()
		ruleOf := func(f precondition.Failure) *precondition.Precondition { return f.Precondition }
		require.EventuallyWithT(t, func(collect *assert.CollectT) {
			var err error
			all, err = c.InspectTopics(t.Context())
			require.NoError(collect, err)
			var foundBroken, foundRisks precondition.Failures
			for _, found := range all {
				foundBroken, foundRisks = append(foundBroken, found.Broken...), append(foundRisks, found.Risks...)
			}
			assert.ElementsMatch(collect, broken, lists.Map(foundBroken, ruleOf))
			assert.ElementsMatch(collect, risks, lists.Map(foundRisks, ruleOf))
		}, timeout, poll)
		return all
	}
	expect(nil, nil)

	for topic, settings := range map[string]map[string]string{
		c.Changes: {"cleanup.policy": "compact,delete", "retention.ms": "-1", "retention.bytes": "1000000"},
		c.Schemas: {"cleanup.policy": "delete", "max.message.bytes": "1000"},
		c.State:   {"cleanup.policy": "delete,compact", "unclean.leader.election.enable": "true"},
	} {
		altered := &TopicFindings{topic: topic}
		for name, value := range settings {
			altered.mends = append(altered.mends, kafka.IncrementalAlterConfigsRequestConfig{Name: name, Value: value})
		}
		require.NoError(t, c.mend(t.Context(), altered))
	}
	risks := []*precondition.Precondition{
		precondition.TopicRetention, precondition.TopicRetention, precondition.TopicDurability,
	}
	for _, found := range expect([]*precondition.Precondition{
		precondition.TopicNotCompacted, precondition.TopicCompacted, precondition.TopicCompacted,
		precondition.TopicMessageSize,
	}, risks) {
		require.NoError(t, c.mend(t.Context(), found))
	}
	expect(nil, risks)
}
