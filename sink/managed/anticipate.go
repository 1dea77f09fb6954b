package managed

import (
	"context"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// Anticipator is a Target for which Follow can take long. Setup lets it do that work before it changes the shards, so
// that no change has to wait for it.
type Anticipator interface {
	// Anticipate gives the steps that make an existing view ready for these shapes.
	Anticipate(ctx context.Context, view sink.View, shapes []*schema.Table) ([]Step, error)
}
