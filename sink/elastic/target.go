// Package elastic keeps one search index per table, in Elasticsearch 8 or OpenSearch.
package elastic

import (
	"context"
	"net/http"
	"time"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

const targetName = "search"

// Kind is the search target's entry in the registry.
var Kind = managed.Kind{Name: targetName, Open: openConfigured}

// Target is the search cluster of one pipeline. Follow and Apply serve one consumer;
// the other methods may be called beside them.
type Target struct {
	config *config.Search
	names  names
	client *client
	// partitions is as configured. The topic may have more.
	partitions int

	encoders    managed.Bindings[*encoder]
	ownership   ownership
	deadLetters deadLetterCache
	repairs     repairs
}

var _ managed.Target = (*Target)(nil)

// openConfigured reads the CA file, if there is one. The target connects on demand.
func openConfigured(cfg *config.Config, shards source.Shards) ([]managed.Target, error) {
	if cfg.Search == nil {
		return nil, nil
	}
	c, err := newClient(cfg.Search)
	if err != nil {
		return nil, err
	}
	return []managed.Target{&Target{
		config: cfg.Search, names: names(cfg.Name), client: c, partitions: cfg.Kafka.Partitions,
		ownership: ownership{revisions: map[int]int64{}},
		repairs:   repairs{queue: queueOn(shards), keys: map[repairScope]map[string]bool{}},
	}}, nil
}

func (t *Target) Name() string { return targetName }

// Pace gives a full batch several requests to overlap. The interval is small beside the server's one-second refresh.
func (t *Target) Pace() sink.Pace {
	return sink.Pace{MaxBytes: 16 << 20, Interval: 50 * time.Millisecond}
}

// Refresh refreshes every index of the pipeline.
func (t *Target) Refresh(ctx context.Context) error { return t.refresh(ctx, t.names.all()) }

func (t *Target) refresh(ctx context.Context, index string) error {
	return t.onEveryShard(ctx, "/"+index+"/_refresh")
}

// onEveryShard posts a request that reports failed shards in a successful answer.
func (t *Target) onEveryShard(ctx context.Context, path string) error {
	var answer struct {
		Shards shardReport `json:"_shards"`
	}
	if err := t.client.call(ctx, request{method: http.MethodPost, path: path}, &answer); err != nil {
		return err
	}
	return answer.Shards.err()
}

func (t *Target) Close() {
	t.client.connections.CloseIdleConnections()
}
