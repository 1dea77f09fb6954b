// Package clickhouse is the analytics target. For each table it keeps a storage table, which is a ReplacingMergeTree of
// row versions and tombstones, and a ClickHouse view over it that shows analysts the current rows. A row's version is
// the Kafka offset of its change, so replays and late inserts lose to what is newer.
//
// The analysts' views are in a database named after the pipeline. The storage tables and the bookkeeping are in a
// private database, whose name is the same with a leading underscore. No pipeline can have such a name.
//
// Read pack.go first, which turns changes into blocks of columns (block.go, vector.go), and then apply.go and
// insert.go, which store them. tableplan.go designs a storage table, follow.go alters it after a migration, purge.go
// erases old versions, and audit.go serves verify. lost.go, altered.go and guard.go find what was changed by hand.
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
	maskKey string
	config  *config.Analytics
	options *clickhouse.Options
	conn    clickhouse.Conn
	// public is the analysts' database, and private the one with storage and bookkeeping.
	public, private string

	mu sync.Mutex
	// storageTables holds, by view ID, each storage table as it was when this process last called Follow for it.
	storageTables map[string]*storageTable
	verdicts      verdicts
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
		maskKey: cfg.MaskKey,
		config:  cfg.Analytics, options: options, conn: conn,
		public: cfg.Name, private: "_" + cfg.Name, storageTables: map[string]*storageTable{},
	}}, nil
}

// Name is "analytics".
func (*Target) Name() string { return targetName }

// Pace asks for few and large batches, since each insert makes a part that the server must merge.
func (t *Target) Pace() sink.Pace {
	return sink.Pace{MaxBytes: 24 << 20, Interval: time.Second, Pack: t.newPack, SweepsRegions: true}
}

// Close ends the connections.
func (t *Target) Close() { _ = t.conn.Close() }
