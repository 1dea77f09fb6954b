package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/config"
)

func (b *bench) startKafka(ctx context.Context) (err error) {
	b.kafka, err = b.stack.StartKafka(ctx, "kafka", stack.KafkaOptions{Fast: true, Properties: map[string]string{
		"auto.create.topics.enable": "false", "log.segment.delete.delay.ms": "0",
	}})
	if err != nil {
		return err
	}
	if b.kafka.Embedded {
		return errors.New("the benchmarks need Apache Kafka: install Java and Maven, and unset SHARDSTREAM_KAFKA")
	}
	return b.warmKafka(ctx)
}

// warmKafka has the broker compile its hot paths, which the first contender would otherwise pay for.
func (b *bench) warmKafka(ctx context.Context) error {
	defer b.scope()()
	t, err := b.newTopic(ctx, "warmup", config.Kafka{
		Brokers: b.kafka.Addrs(), Partitions: 4, Compression: "snappy", Retention: time.Hour,
	})
	if err != nil {
		return err
	}
	for started := time.Now(); time.Since(started) < b.lasting(3*time.Second); {
		batches := map[int]*broker.Batch{}
		for p := range t.partitions {
			batches[p] = broker.NewBatch()
			for i := range 100 {
				batches[p].Append([]byte("key"), fmt.Appendf(nil, "%300d", i), new(broker.Headers))
			}
		}
		if err := t.Produce(ctx, t.Changes, batches); err != nil {
			return err
		}
		if _, err := t.ends(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) kafkaAccount() account { return account{kafkaCPU, []int{b.kafka.Brokers[0].PID()}} }
