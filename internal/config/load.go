package config

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/shardstream/shardstream/schema/placement"
)

// Load reads the file at path. Paths inside it are relative to its folder.
// Each fault in the file is an *Error, and several are joined, one a line.
func Load(path string) (*Config, error) { return everything.load(path) }

// Parse is Load for a file already in memory, whose paths are relative to dir.
func Parse(data []byte, dir string) (*Config, error) { return everything.parse(data, dir, "config") }

// LoadForSubscriber reads only the name, Kafka, the shards' primaries and the tables, so it needs no variable, secret
// or certificate of any other server. Indexes and targets hold nothing but the names of their tables, which NamedTables
// needs. The result has no placement and no Fingerprint.
func LoadForSubscriber(path string) (*Config, error) {
	return part{check: checker.checkForSubscriber, keys: []string{
		"name", "kafka", "shards.*.url", "tables",
		"gsi.indexes.*.table", "gsi.indexes.*.from", "search.tables.*.skip", "analytics.tables.*.skip",
	}}.load(path)
}

// LoadShards reads only the shards, with their replicas, so it needs no credentials but theirs.
func LoadShards(path string) (map[string]Shard, error) {
	c, err := part{check: checker.checkShards, keys: []string{"shards"}}.load(path)
	if err != nil {
		return nil, err
	}
	return c.Shards, nil
}

// part is the part of a file that a caller uses. The rest must be valid YAML, and is otherwise ignored.
type part struct {
	// keys are dotted paths, in which * is any one key. Each selects all that is below it.
	keys  []string
	check func(checker)
}

var everything = part{keys: []string{"*"}, check: checker.checkAll}

// selects tells whether a path is below one of a part's keys, or on the way to one.
func selects(keys []string, at path) bool {
	return slices.ContainsFunc(keys, func(key string) bool {
		steps := strings.Split(key, ".")
		n := min(len(steps), len(at))
		return slices.EqualFunc(steps[:n], at[:n], func(step, name string) bool { return step == "*" || step == name })
	})
}

func (p part) load(path string) (*Config, error) {
	data, err := readAtMost(path, maxConfigBytes+1)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; name the configuration with -c, or write one with shardstream init", err)
	}
	if err != nil {
		return nil, err
	}
	return p.parse(data, filepath.Dir(path), path)
}

func (p part) parse(data []byte, dir, file string) (*Config, error) {
	// The file is decoded over the defaults, so that a written 0 is checked and not replaced.
	return p.decode(parseDocument(data, dir, file, "placement.directory"), &Config{
		Kafka: Kafka{Partitions: 12, Retention: 7 * day, Compression: "snappy"},
		API: API{
			Listen: "127.0.0.1:8080", MaxStaleness: 10 * time.Second, MaxWaiting: 1000, MaxMemory: 256 << 20,
		},
		Backfill: Backfill{ChunkRows: 20000},
		Audit:    Audit{RowsPerSecond: 2000},
	})
}

// decode fills c and checks it. The checks run only if decoding found no fault, which they would merely echo.
func (p part) decode(d *document, c *Config) (*Config, error) {
	d.keys = p.keys
	if d.decode(c) {
		p.check(checker{c, d})
	}
	if d.failed() {
		return nil, d.err()
	}
	return c, nil
}

// LoadPlacement reads a placement over the configuration's shards. The file holds what goes under the key placement,
// or it has that key, as a complete configuration does.
func (c *Config) LoadPlacement(file string) (*placement.Spec, error) {
	data, err := readAtMost(file, maxConfigBytes+1)
	if err != nil {
		return nil, err
	}
	d := parseDocument(data, filepath.Dir(file), file, "the directory")
	isPlacement := func(e entry) bool { return e.key == "placement" }
	if !d.failed() && (d.root.Kind != yaml.MappingNode || !slices.ContainsFunc(d.entries(d.root), isPlacement)) {
		key := &yaml.Node{Kind: yaml.ScalarNode, Value: "placement", Line: 1}
		d.root = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{key, d.root}}
	}
	next, err := part{keys: []string{"placement"}, check: checker.requirePlacement}.decode(d, &Config{Shards: c.Shards})
	if err != nil {
		return nil, err
	}
	return next.Placement, nil
}
