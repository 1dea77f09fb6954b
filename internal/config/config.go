// Package config reads and checks a pipeline's YAML file. A Config that Load returns is
// complete: defaults are applied, table names are canonical and every reference resolves.
//
// Start with config.go, whose types mirror the file, and then load.go. Loading has three stages: yaml.go parses the
// text, decode.go fills the types, and the check*.go files check the values. tables.go then answers which entry
// applies to a table.
package config

import (
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/selection"
	"github.com/shardstream/shardstream/schema/placement"
)

// Config is one pipeline.
type Config struct {
	Name    string           `yaml:"name"`
	Kafka   Kafka            `yaml:"kafka"`
	Control Database         `yaml:"control"`
	Shards  map[string]Shard `yaml:"shards"`
	// Placement is nil if the file has none. If the file names a CSV directory, Directory holds its entries.
	Placement *placement.Spec `yaml:"placement"`
	// Tables has only the tables that the file names exactly, by canonical name (see TableName).
	// Use the method Table to apply the file's patterns too.
	Tables    map[string]Table `yaml:"tables"`
	GSI       GSI              `yaml:"gsi"`
	Search    *Search          `yaml:"search"`
	Analytics *Analytics       `yaml:"analytics"`
	API       API              `yaml:"api"`
	Backfill  Backfill         `yaml:"backfill"`
	WAL       WAL              `yaml:"wal"`
	Audit     Audit            `yaml:"audit"`
	// MaskKey is the secret of the hashes that targets' masks ask for.
	MaskKey string `yaml:"mask_key"`

	fingerprint string
	placer      *placement.Placement
	patterns    patterns[Table]
}

// Kafka is the cluster and the settings of the pipeline's topics.
type Kafka struct {
	Brokers    []string `yaml:"brokers"`
	Partitions int      `yaml:"partitions"`
	// Replication is 0 when setup should choose: 3, or the number of brokers if fewer.
	Replication int           `yaml:"replication"`
	Retention   time.Duration `yaml:"retention"`
	Compression string        `yaml:"compression"`
	TLS         *TLS          `yaml:"tls"`
	SASL        *SASL         `yaml:"sasl"`
}

// SASL is a Kafka login. Mechanism is plain, scram-sha-256 or scram-sha-512.
type SASL struct {
	Mechanism string `yaml:"mechanism"`
	Username  string `yaml:"username"`
	Password  string `yaml:"password"`
}

// Store is an index store.
type Store struct {
	URL string `yaml:"url"`
	// Retiring takes the store out of the next rebuild, and keeps it reachable until then.
	Retiring bool `yaml:"retiring"`
}

// Database is the control database.
type Database struct {
	URL string `yaml:"url"`
}

// Shard is a direct connection to one shard's primary.
type Shard struct {
	URL string `yaml:"url"`
	// Replicas are the URLs of physical standbys. Only applications read them.
	Replicas []string `yaml:"replicas"`
}

// Table is the file's entry for a captured table. Exactly one of ShardKey, Reference, Local and Schemas is set.
type Table struct {
	Schema   string `yaml:"-"`
	Relation string `yaml:"-"`
	ShardKey string `yaml:"shard_key"`
	// Reference is the one shard to capture from, for a table that is the same on all.
	Reference string `yaml:"reference"`
	// Replicate keeps a reference table on every other shard equal to that one.
	Replicate bool `yaml:"replicate"`
	// Exclude lists columns that are never published.
	Exclude []string `yaml:"exclude"`
	// Only, unless it is nil, lists the only columns that are published, apart from the keys.
	Only []string `yaml:"only" json:",omitzero"`
	// Local says that rows belong to the shard that they are on.
	Local bool `yaml:"local" json:",omitzero"`
	// Schemas is set if each tenant has a schema with its own copy of the table. It is a pattern for those schemas.
	Schemas string `yaml:"schemas" json:",omitzero"`
	Skip    bool   `yaml:"skip" json:",omitzero"`
	// ReplicaIdentity is KeyIdentity, or empty for the default, which the file may spell as full.
	ReplicaIdentity string `yaml:"replica_identity" json:",omitzero"`
	// Matched is set if the entry comes from a pattern. The table is then local if it lacks the column ShardKey.
	Matched bool `yaml:"-" json:"-"`
}

// KeyIdentity is the Table.ReplicaIdentity under which the WAL has only the key of an old row.
const KeyIdentity = "key"

// GSI holds the global secondary indexes and the stores that they are spread over.
type GSI struct {
	Stores  map[string]Store `yaml:"stores"`
	Indexes map[string]Index `yaml:"indexes"`
}

// Search is the Elasticsearch or OpenSearch target.
type Search struct {
	URL      string `yaml:"url"`
	Username string `yaml:"username"`
	Password string `yaml:"password"`
	APIKey   string `yaml:"api_key"`
	CloudID  string `yaml:"cloud_id"`
	CAFile   string `yaml:"ca_file"`
	// Tables has only the tables that the file names exactly. Use the method Table to apply its patterns too.
	Tables map[string]SearchTable `yaml:"tables"`

	patterns patterns[SearchTable]
}

// SearchTable is one table's search index. No Columns means all that are captured.
type SearchTable struct {
	Columns  []string        `yaml:"columns"`
	Mappings map[string]any  `yaml:"mappings"`
	Settings map[string]any  `yaml:"settings"`
	Where    selection.Where `yaml:"where" json:",omitempty"`
	Mask     selection.Mask  `yaml:"mask" json:",omitempty"`
	Skip     bool            `yaml:"skip" json:",omitzero"`
}

// Analytics is the ClickHouse target.
type Analytics struct {
	URL        string        `yaml:"url"`
	Cluster    string        `yaml:"cluster"`
	Replicated bool          `yaml:"replicated"`
	PurgeEvery time.Duration `yaml:"purge_every"`
	// Tables has only the tables that the file names exactly. Use the method Table to apply its patterns too.
	Tables map[string]AnalyticsTable `yaml:"tables"`

	patterns patterns[AnalyticsTable]
}

// AnalyticsTable is one table in ClickHouse. No Columns means all that are captured.
type AnalyticsTable struct {
	Columns     []string          `yaml:"columns"`
	OrderBy     []string          `yaml:"order_by"`
	PartitionBy string            `yaml:"partition_by"`
	Types       map[string]string `yaml:"types"`
	Where       selection.Where   `yaml:"where" json:",omitempty"`
	Mask        selection.Mask    `yaml:"mask" json:",omitempty"`
	// ShardColumn adds the column _shard to the analysts' view.
	ShardColumn bool `yaml:"shard_column" json:",omitzero"`
	Skip        bool `yaml:"skip" json:",omitzero"`
}

// API is the lookup server.
type API struct {
	Listen       string        `yaml:"listen"`
	Tokens       []Token       `yaml:"tokens"`
	TLS          *ServerTLS    `yaml:"tls"`
	MaxStaleness time.Duration `yaml:"max_staleness"`
	Scatter      bool          `yaml:"scatter"`
	// MaxWaiting bounds the requests that wait for one store or shard.
	MaxWaiting int `yaml:"max_waiting"`
	// MaxMemory bounds what the bodies and answers of all requests in flight take together.
	MaxMemory Bytes `yaml:"max_memory"`
}

// Backfill paces copies of existing rows.
type Backfill struct {
	ChunkRows int `yaml:"chunk_rows"`
	// RowsPerSecond caps each shard's copy. At 0 only the shard's load slows it.
	RowsPerSecond int `yaml:"rows_per_second"`
}

// WAL bounds what the pipeline's slot keeps on a shard's disk.
type WAL struct {
	// MaxRetained is where capture gives up the slot. It is 0 if the file leaves that to the shard's server.
	MaxRetained Bytes `yaml:"max_retained"`
	// AllowUncapped accepts servers that have no max_slot_wal_keep_size.
	AllowUncapped bool `yaml:"allow_uncapped"`
}

// Bytes is a size, which the file writes with a unit, like 50GB or 48GiB.
type Bytes int64

// Audit paces the continuous comparison of the targets with the shards.
type Audit struct {
	// RowsPerSecond caps the audit's reading of each shard. At 0 the audit is off.
	RowsPerSecond int `yaml:"rows_per_second"`
}

// ShardNames returns the shards' names, sorted.
func (c *Config) ShardNames() []string { return lists.Keys(c.Shards) }

// TableNames returns the canonical names of the tables that the file names exactly, sorted.
func (c *Config) TableNames() []string { return lists.Keys(c.Tables) }

// StoreNames returns the index stores' names, sorted.
func (c *Config) StoreNames() []string { return lists.Keys(c.GSI.Stores) }

// ActiveStores returns the names of the stores that are not retiring, sorted.
func (c *Config) ActiveStores() []string {
	return slices.DeleteFunc(c.StoreNames(), func(name string) bool { return c.GSI.Stores[name].Retiring })
}

// IndexNames returns the indexes' names, sorted.
func (c *Config) IndexNames() []string { return lists.Keys(c.GSI.Indexes) }

// Topic is the Kafka topic of changes.
func (c *Config) Topic() string { return c.Name + ".changes" }

// SchemaTopic is the compacted Kafka topic of table schemas.
func (c *Config) SchemaTopic() string { return c.Name + ".schemas" }

// Placer returns the compiled placement. If the file has none it returns nil, which is usable and places no key.
func (c *Config) Placer() *placement.Placement { return c.placer }
