package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"time"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxConfigBytes = 1 << 20

// Load reads the file at path. Paths inside it are relative to its folder.
// Each fault in the file is an *Error, and several are joined, one a line.
func Load(path string) (*Config, error) {
	data, err := readAtMost(path, maxConfigBytes+1)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; name the configuration with -c, or write one with shardstream init", err)
	}
	if err != nil {
		return nil, err
	}
	return parse(data, filepath.Dir(path), path)
}

// Parse is Load for a file already in memory, whose paths are relative to dir.
func Parse(data []byte, dir string) (*Config, error) {
	return parse(data, dir, "config")
}

// parse stops after the first stage that finds faults, since the next would only echo them.
func parse(data []byte, dir, file string) (*Config, error) {
	r := &report{file: file}
	if len(data) > maxConfigBytes {
		r.addLine(1, "the file is larger than %d MiB; move placement.directory to a CSV file", maxConfigBytes>>20)
		return nil, r.err()
	}
	text := decodeText(data, r)
	if r.failed() {
		return nil, r.err()
	}
	if r.root = parseTree(text, dir, r); r.failed() {
		return nil, r.err()
	}
	directoryFile := expandShorthands(r)
	c := defaults(r.root)
	if decode(r.root, reflect.ValueOf(c).Elem(), nil, r); r.failed() {
		return nil, r.err()
	}
	checker := checker{Config: c, report: r, dir: dir}
	if checker.check(directoryFile); r.failed() {
		return nil, r.err()
	}
	return c, nil
}

// defaults is what the file is decoded over, so that a written 0 is checked, not replaced.
func defaults(root *node) *Config {
	c := &Config{
		Kafka:    Kafka{Partitions: 12, Retention: 7 * day, Compression: "snappy"},
		API:      API{Listen: "127.0.0.1:8080", MaxStaleness: 10 * time.Second, MaxWaiting: 1000},
		Backfill: Backfill{ChunkRows: 20000},
	}
	if root.get("analytics") != nil {
		c.Analytics = &Analytics{PurgeEvery: day}
	}
	return c
}

// expandShorthands rewrites the keys that have two forms into the one that Config has.
// It returns placement.directory if that is a file's path.
func expandShorthands(r *report) (directoryFile string) {
	kafka := r.root.get("kafka")
	if brokers := kafka.get("brokers"); brokers.is(scalarNode) {
		kafka.set("brokers", &node{kind: listNode, line: brokers.line, items: []*node{brokers}})
	}
	if tls := kafka.get("tls"); tls != nil && !tls.is(mapNode) {
		switch enabled, ok := parseBool(tls.text); {
		case !ok:
			r.add(path{"kafka", "tls"}, "must be true, false or a mapping like {ca_file: ca.pem}")
			fallthrough
		case !enabled:
			kafka.set("tls", nil)
		default:
			kafka.set("tls", &node{kind: mapNode, line: tls.line})
		}
	}
	placement := r.root.get("placement")
	if directory := placement.get("directory"); directory.is(scalarNode) && directory.text != "" {
		placement.set("directory", &node{kind: mapNode, line: directory.line})
		return directory.text
	}
	return ""
}

func readAtMost(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, limit))
}

func decodeText(data []byte, r *report) string {
	text, _, err := transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
	if err != nil {
		r.addLine(1+bytes.Count(text, []byte("\n")), "the text is not UTF-8; save the file as UTF-8")
		return ""
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))
}
