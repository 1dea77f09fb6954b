// Package clickhouse keeps the analytics target: for each table a ReplacingMergeTree of row versions,
// under a view that shows the current rows.
//
// The views are in a database named after the pipeline. All else is in one with an underscore before that name,
// which no pipeline can have.
package clickhouse

import (
	"sync"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// Target is the pipeline's part of one ClickHouse server or cluster.
type Target struct {
	config  *config.Analytics
	options *clickhouse.Options
	conn    clickhouse.Conn
	// public is the analysts' database, and private the one with storage and bookkeeping.
	public, private string

	mu sync.Mutex
	// storageTables holds, by view ID, each storage table as this process last followed it.
	storageTables map[string]*storageTable
}

var _ managed.Target = (*Target)(nil)

const targetName = "analytics"

// Kind is the analytics target's entry in the registry.
var Kind = managed.Kind{Name: targetName, Open: openConfigured}

// openConfigured checks the URL. The target connects on demand.
func openConfigured(cfg *config.Config, _ source.Shards) ([]managed.Target, error) {
	if cfg.Analytics == nil {
		return nil, nil
	}
	options, err := parseURL(cfg.Analytics)
	if err != nil {
		return nil, err
	}
	conn, err := clickhouse.Open(options)
	if err != nil {
		return nil, scrub(err)
	}
	return []managed.Target{&Target{
		config: cfg.Analytics, options: options, conn: conn,
		public: cfg.Name, private: "_" + cfg.Name, storageTables: map[string]*storageTable{},
	}}, nil
}

// Name is "analytics".
func (*Target) Name() string { return targetName }

// Pace asks for few and large batches, since each insert makes a part that the server must merge.
func (t *Target) Pace() sink.Pace {
	return sink.Pace{MaxBytes: 24 << 20, Interval: time.Second, Pack: t.newPack}
}

// Close ends the connections.
func (t *Target) Close() { _ = t.conn.Close() }
