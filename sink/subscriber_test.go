package sink

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/schema"
)

func TestASubscriberAsksOnceForEachLossInAnyPartition(t *testing.T) {
	target := newSubscriber(&Subscription{consumer: Consumer{Config: &config.Config{}}}, Filter{}, nil)
	target.handled, target.asked = map[sourceInPartition]losses{}, map[tableOfSource]schema.Position{}
	view := View{Name: "orders", Table: "orders"}.ID()
	partitions := []*checkpoint.Source{
		{Highest: schema.Position{Era: 1, Commit: 200}}, {Highest: schema.Position{Era: 1, Commit: 50}},
	}
	// asks stores a partition's checkpoint while the shard's WAL ends at 1000, and tells whether that made a request.
	asks := func(partition int) (asked bool) {
		from, state := partitions[partition], checkpoint.New(0)
		state.Sources["s1"] = from
		require.NoError(t, target.eachNewLoss([]Checkpoint{{Partition: partition, Ledger: state.JSON()}},
			func(_ string, tables []string) (schema.Position, error) {
				require.Equal(t, []string{"orders"}, tables)
				asked = true
				return schema.Position{Era: from.Highest.Era, Commit: 1000}, nil
			}))
		return asked
	}
	failover := func(era uint64, fork schema.LSN) {
		for _, from := range partitions {
			from.EnterEra(era, schema.Era{Fork: fork}, []string{view})
		}
	}

	failover(2, 100)
	require.Equal(t, []bool{true, false, false}, []bool{asks(0), asks(1), asks(0)})
	partitions[0].Forget(view)
	partitions[1].Highest.Commit = 400
	failover(3, 300)
	require.Equal(t, []bool{false, true}, []bool{asks(0), asks(1)}, "the second failover hits the other partition")
	failover(4, 500)
	require.Equal(t, []bool{false, true}, []bool{asks(0), asks(1)}, "the third may have lost that request")

	partitions[1].Forget(view)
	failover(5, 600)
	for _, from := range partitions {
		from.Lose(view)
	}
	require.Equal(t, []bool{true, false}, []bool{asks(0), asks(1)}, "one gap reaches both partitions")
	partitions[1].Highest.Commit = 2000
	partitions[1].Lose(view)
	require.True(t, asks(1), "a gap after the request")
}
