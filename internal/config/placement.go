package config

import (
	"path/filepath"
	"reflect"

	"github.com/shardstream/shardstream/schema/placement"
)

// LoadPlacement reads a placement over the configuration's shards. The file has what goes under the key placement,
// or has that key, as a whole configuration does.
func (c *Config) LoadPlacement(file string) (*placement.Spec, error) {
	data, err := readAtMost(file, maxConfigBytes+1)
	if err != nil {
		return nil, err
	}
	r := &report{file: file}
	if len(data) > maxConfigBytes {
		r.addLine(1, "the file is larger than %d MiB; move the directory to a CSV file", maxConfigBytes>>20)
		return nil, r.err()
	}
	written := parseTree(decodeText(data, r), filepath.Dir(file), r)
	if r.failed() {
		return nil, r.err()
	}
	if nested := written.get("placement"); nested != nil {
		written = nested
	}
	r.root = &node{kind: mapNode, line: 1, entries: []entry{{key: "placement", line: 1, value: written}}}
	directoryFile, next := expandShorthands(r), &Config{Shards: c.Shards}
	if decode(r.root, reflect.ValueOf(next).Elem(), nil, r); r.failed() {
		return nil, r.err()
	}
	if (checker{Config: next, report: r, dir: filepath.Dir(file)}).checkPlacement(directoryFile); next.Placement == nil {
		r.addLine(1, "there is no placement; write ring, modulo or ranges")
	}
	if r.failed() {
		return nil, r.err()
	}
	return next.Placement, nil
}
