package capture

import (
	"context"
	"sync"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/schema"
)

// schemas writes each version of a table to the schemas topic, before any record refers to it.
type schemas struct {
	kafka  *broker.Client
	stored sync.Map
}

func loadSchemas(ctx context.Context, kafka *broker.Client) (*schemas, error) {
	s := &schemas{kafka: kafka}
	stored, err := kafka.Latest(ctx, kafka.Schemas)
	for version := range stored {
		s.stored.Store(version, true)
	}
	return s, err
}

func (s *schemas) declare(ctx context.Context, table *schema.Table) error {
	if _, stored := s.stored.Load(table.Version()); stored {
		return nil
	}
	err := retryKafka(ctx, func() error { return s.kafka.Put(ctx, s.kafka.Schemas, table.Version(), table.JSON()) })
	if err == nil {
		s.stored.Store(table.Version(), true)
	}
	return err
}
