// Package elastic is the search target. It keeps one index for each table, in Elasticsearch 8 or OpenSearch.
//
// Each row is one document, whose id is the row's identity and whose external version is the Kafka offset of its last
// change. The server therefore ignores a change that is replayed or arrives late. The target's own state is in two more
// indexes: one has the checkpoints and the list of views, and the other has the dead letters.
//
// Read apply.go first. It encodes rows with document.go, and sends them with writer.go and bulk.go. fence.go covers
// the one case in which versions are not enough. plan.go, manage.go and mapping.go serve setup, and audit.go serves
// verify. marker.go and witness.go notice lost documents, and guard.go the changes to the settings in settings.go.
// alias.go keeps the alias that users query on the right index.
package elastic

import (
	"context"
	"net/http"
	"sync/atomic"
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
	maskKey string
	config  *config.Search
	names   names
	client  *client
	// partitions is the configured number of Kafka partitions. The topic may have more.
	partitions int
	// Views sets drifted if a setting needs putting back, and searchPipelines if any index has a search pipeline.
	drifted, searchPipelines atomic.Bool

	encoders    managed.Bindings[*encoder]
	ownership   ownership
	deadLetters deadLetterCache
	witnesses   witnessCache
	aliases     fencingAliases
}

var _ managed.Target = (*Target)(nil)

// openConfigured reads the CA file, if there is one. The target connects on demand.
func openConfigured(cfg *config.Config, _ source.Shards) ([]managed.Target, error) {
	if cfg.Search == nil {
		return nil, nil
	}
	c, err := newClient(cfg.Search)
	if err != nil {
		return nil, err
	}
	return []managed.Target{&Target{
		maskKey: cfg.MaskKey,
		config:  cfg.Search, names: names(cfg.Name), client: c, partitions: cfg.Kafka.Partitions,
		ownership: ownership{}, aliases: fencingAliases{},
	}}, nil
}

// Name is "search".
func (t *Target) Name() string { return targetName }

// Pace makes a full batch large enough for several bulk requests to be in flight at once. The interval adds little
// delay, since the server only makes writes visible once a second.
func (t *Target) Pace() sink.Pace {
	return sink.Pace{MaxBytes: 16 << 20, Interval: 50 * time.Millisecond, SweepsRegions: true}
}

// Refresh refreshes every index of the pipeline.
func (t *Target) Refresh(ctx context.Context) error { return t.refresh(ctx, t.names.all()) }

func (t *Target) refresh(ctx context.Context, index string) error {
	return t.onEveryShard(ctx, "/"+index+"/_refresh")
}

// onEveryShard posts a request that runs on each shard of an index. The server answers 200 even if some of those fail,
// and counts them in the body.
func (t *Target) onEveryShard(ctx context.Context, path string) error {
	var answer struct {
		Shards shardReport `json:"_shards"`
	}
	if err := t.client.manage(ctx, http.MethodPost, path, nil, &answer); err != nil {
		return err
	}
	return answer.Shards.err(true)
}

// Close ends the idle connections.
func (t *Target) Close() {
	t.client.connections.CloseIdleConnections()
}
