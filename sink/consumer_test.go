package sink_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/sinktest"
)

// member runs a consumer in the group, by way of these brokers, and counts the changes that it applies.
func (r *rig) member(brokers []string) (applied *atomic.Int64, stop func()) {
	applied = new(atomic.Int64)
	consumer := r.Consumer(sinktest.Tap{Target: r.target, Instead: func(ctx context.Context, batch *sink.Batch) error {
		err := r.target.Apply(ctx, batch)
		for _, work := range batch.Work {
			if err == nil {
				applied.Add(int64(len(work.Changes)))
			}
		}
		return err
	}})
	cfg := *r.Config
	cfg.Kafka.Brokers = brokers
	var err error
	consumer.Kafka, err = broker.New(&cfg)
	require.NoError(r.t, err)
	r.t.Cleanup(consumer.Kafka.Close)
	return applied, r.background(consumer.Run)
}

func TestConsumersSharePartitionsAndTakeOverThoseOfOneThatIsGone(t *testing.T) {
	for _, how := range []string{"stopped", "cut off"} {
		t.Run(how, func(t *testing.T) {
			r := newRig(t, 2)
			proxy := stacktest.NewKafkaProxy(t, stacktest.Kafka(t))
			first, stopFirst := r.member(proxy.Addrs())
			second, _ := r.member(r.Config.Kafka.Brokers)
			var rows []sinktest.Row
			round := func() (byFirst, bySecond int64) {
				byFirst, bySecond = first.Load(), second.Load()
				for p := range 2 {
					row := r.orderIn(p, int64(len(rows)))
					rows = append(rows, row)
					r.Write(r.a.Insert(row))
				}
				require.Eventually(t, func() bool {
					return first.Load()+second.Load() >= int64(len(rows))
				}, timeout, 10*poll)
				return first.Load() - byFirst, second.Load() - bySecond
			}
			for deadline := time.Now().Add(timeout); ; {
				if byFirst, bySecond := round(); byFirst == 1 && bySecond == 1 {
					break
				}
				require.True(t, time.Now().Before(deadline), "the partitions were never shared")
			}

			if how == "stopped" {
				stopFirst()
			} else {
				proxy.BlackHole()
			}
			_, bySecond := round()
			require.EqualValues(t, 2, bySecond)
			proxy.Restore()
			round()
			r.expect(rows...)
			require.EqualValues(t, len(rows), first.Load()+second.Load(), "each change is applied once")
		})
	}
}

func TestOffsetsAreShownToKafkasLagTools(t *testing.T) {
	r := newRig(t, 2)
	r.Write(r.a.Insert(order(1, 1)), r.a.Progress())
	r.background(r.Consumer(r.target).Run)
	ends, admin := r.Ends(), r.admin()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		res, err := admin.OffsetFetch(t.Context(), &kafka.OffsetFetchRequest{
			GroupID: r.Config.Name + ".memory.main", Topics: map[string][]int{r.Kafka.Changes: {0, 1}},
		})
		require.NoError(c, err)
		committed := make([]int64, len(ends))
		for _, p := range res.Topics[r.Kafka.Changes] {
			committed[p.Partition] = p.CommittedOffset
		}
		require.Equal(c, ends, committed)
	}, timeout, 10*poll)
}

func TestARunningConsumerOutlastsErrorsAndFindsNewViews(t *testing.T) {
	r := newRig(t, 1)
	var calls atomic.Int64
	r.background(r.Consumer(sinktest.Tap{Target: r.target, Instead: func(ctx context.Context, batch *sink.Batch) error {
		if len(batch.Work) > 0 && calls.Add(1) <= 2 {
			return errors.New("the store is down")
		}
		return r.target.Apply(ctx, batch)
	}}).Run)
	r.Write(r.a.Insert(order(1, 1)))
	r.await(r.view, order(1, 1))

	added := r.addView("added")
	require.Eventually(t, func() bool { return slices.Contains(r.stored()[0].Views, added.ID()) }, timeout, poll)
	r.Write(r.a.Insert(order(1, 2)))
	r.await(added, order(1, 2))
	r.await(r.view, order(1, 1), order(1, 2))
}

// One fetch holds this complete backlog, since it compresses to almost nothing.
func TestBatchesAreBoundedByTheirBytesInMemory(t *testing.T) {
	const rowBytes, count, limit = 200 << 10, 60, 1 << 20
	r := newRig(t, 2)
	for id := range int64(count) {
		r.Write(r.a.Insert(noted(order(id, id), strings.Repeat("x", rowBytes))))
	}
	largest := 0
	r.CatchUp(sinktest.Tap{Target: r.target, MaxBytes: limit,
		Instead: func(ctx context.Context, batch *sink.Batch) error {
			size := 0
			for _, work := range batch.Work {
				for _, change := range work.Changes {
					size += len(change.Value)
				}
			}
			largest = max(largest, size)
			return r.target.Apply(ctx, batch)
		}})
	require.Len(t, r.rows(r.view), count)
	require.Greater(t, largest, limit/2)
	require.Less(t, largest, limit+rowBytes+1024)
}

type paced struct {
	sink.Target
	pace sink.Pace
}

func (p paced) Pace() sink.Pace { return p.pace }

// sizesByTheHour consumes with an interval that never ends, and gives the changes in each batch so far.
func (r *rig) sizesByTheHour(maxBytes int) (sizes func() []int) {
	applied := make(chan int, 1000)
	counting := sinktest.Tap{Target: r.target, Instead: func(ctx context.Context, batch *sink.Batch) error {
		for _, work := range batch.Work {
			applied <- len(work.Changes)
		}
		return r.target.Apply(ctx, batch)
	}}
	r.background(func(ctx context.Context) {
		_ = r.Consumer(paced{counting, sink.Pace{MaxBytes: maxBytes, Interval: time.Hour}}).ReadAll(ctx)
	})
	return func() (sizes []int) {
		for len(applied) > 0 {
			sizes = append(sizes, <-applied)
		}
		return sizes
	}
}

func TestAfterABatchThatIsNotFullOnlyAFullOneIsAppliedWithinTheInterval(t *testing.T) {
	r := newRig(t, 1)
	first, small, filling := order(1, 1), order(1, 2), noted(order(1, 3), strings.Repeat("x", 1<<16))
	sizes := r.sizesByTheHour(1 << 16)
	require.Eventually(t, func() bool { return len(r.stored()) > 0 }, timeout, poll)
	r.Write(r.a.Insert(first))
	r.await(r.view, first)
	r.Write(r.a.Insert(small))
	r.Write(r.a.Insert(filling))
	r.await(r.view, first, small, filling)
	require.Equal(t, []int{1, 2}, sizes())
}

func TestABacklogOfSeveralFetchesEndsWithoutWaitingForTheInterval(t *testing.T) {
	r, random := newRig(t, 1), rand.New(rand.NewPCG(1, 1))
	var rows []sinktest.Row
	for id := range int64(7) {
		var note []byte
		for len(note) < 600<<10 {
			note = strconv.AppendUint(note, random.Uint64(), 36)
		}
		rows = append(rows, noted(order(1, id), string(note)))
		r.Write(r.a.Insert(rows[id]))
	}
	sizes := r.sizesByTheHour(1600 << 10)
	r.await(r.view, rows...)
	require.Equal(t, []int{3, 3, 1}, sizes())
}

func TestAPaceWithNoSizeStillMakesHeadway(t *testing.T) {
	r := newRig(t, 1)
	r.Write(r.a.Insert(order(1, 1)))
	r.background(r.Consumer(paced{r.target, sink.Pace{}}).Run)
	r.await(r.view, order(1, 1))
}
