package config

import (
	"encoding/csv"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema/placement"
)

const (
	maxDirectoryBytes = 64 << 20
	// maxPreambleLines is how far into the file a header or a first entry is looked for.
	maxPreambleLines = 100
)

var (
	shardHeading = regexp.MustCompile(`(?i)^shard([ _-]?(name|id))?$`)
	keyHeading   = regexp.MustCompile(`(?i)^(shard[ _-]?)?key$`)
	// damagedKey matches what spreadsheets make of keys. A ring accepts any text, so without this check such a key
	// would match no row and go unnoticed.
	damagedKey = regexp.MustCompile(strings.Join([]string{
		`^-?\d([.,]\d+)?[eE]\+\d+$`,   // 9.0072E+15
		`^-?\d{1,3}([.,'\pZ]\d{3})+$`, // 4,920
		`^-?[\d.,]+[.,]0+$`,           // 4920.0
		`^#(N/A|[A-Z/0]+[!?])$`,       // #REF!
		`^[０-９]+$`,
		`\p{Cc}`,
	}, "|"))
)

// loadDirectory reads a CSV directory. Its keys must be of the type that the ring, modulo or ranges in rule take.
func (c checker) loadDirectory(file string, rule *placement.Placement) map[string]string {
	at := path{"placement", "directory"}
	data, err := readAtMost(file, maxDirectoryBytes+1)
	if err != nil {
		c.add(at, "%v; give a CSV file's path, relative to this file, or a mapping of keys to shards", err)
		return nil
	}
	if len(data) > maxDirectoryBytes {
		c.add(at, "%s is larger than %d MiB; list only the keys that a ring, modulo or ranges would misplace",
			file, maxDirectoryBytes>>20)
		return nil
	}
	r := &report{file: file}
	destinations := slices.Concat(c.ShardNames(), lists.Keys(c.Placement.Groups))
	directory := parseDirectory(decodeText(data, r), destinations, rule, r)
	c.faults = append(c.faults, r.faults...)
	return directory
}

func parseDirectory(text string, shards []string, rule *placement.Placement, r *report) map[string]string {
	if strings.TrimSpace(text) == "" && !r.failed() {
		r.addLine(1,
			"the file is empty; export it again, or if there are no exceptions, write just the header key,shard")
	}
	format := detectFormat(text, shards)
	if format.key < 0 {
		r.addLine(format.skippedLines, "the header does not say which column holds the keys; call that column key")
		return nil
	}
	rows := newRowReader(text[format.offset:], format.separator)
	separator := string(format.separator)
	directory, lines := map[string]string{}, map[string]int{}
	for !r.full() {
		cells, err := readRow(rows)
		if errors.Is(err, io.EOF) {
			break
		}
		if fault, ok := errors.AsType[*csv.ParseError](err); ok {
			r.addLine(format.skippedLines+fault.StartLine,
				"not valid CSV: %v; quote the whole cell and double any quote inside it", fault.Err)
			break
		}
		if len(cells) == 0 {
			continue
		}
		line, _ := rows.FieldPos(0)
		line += format.skippedLines
		key, shard, ok := format.pick(cells)
		switch keyErr := rule.CheckKey(key); {
		case !ok:
			r.addLine(line, "the row has an empty, missing or extra cell; write it like %q, and if it is a title, "+
				"add the header %q below it", "4920"+separator+shards[0], "key"+separator+"shard")
		case !slices.Contains(shards, shard):
			r.addLine(line, "unknown shard %q; %s (a header must call this column shard)",
				shard, suggest(shard, shards))
		case damagedKey.MatchString(key):
			r.addLine(line, "key %q looks formatted or damaged by an export; "+
				"export it as Postgres prints it, or if this is the key, write the directory inline", key)
		case keyErr != nil:
			r.addLine(line, "%v", keyErr)
		case lines[key] == 0:
			directory[key], lines[key] = shard, line
		case directory[key] != shard:
			r.addLine(line, "key %q is on %s here and on %s in line %d; remove one of them",
				key, shard, directory[key], lines[key])
		}
	}
	return directory
}

// csvFormat says where a directory file's entries start, and which cells of a row are the key and the shard.
type csvFormat struct {
	separator            rune
	offset, skippedLines int
	key, shard, width    int
}

// detectFormat looks for a header, or else for a first entry. It skips lines only above a header that it recognises,
// because a first row with a misspelt shard must be an error and not be taken for a title.
func detectFormat(text string, shards []string) csvFormat {
	offset, count := 0, 0
	for line := range strings.Lines(text) {
		offset += len(line)
		count++
		if count > maxPreambleLines {
			break
		}
		for _, separator := range ",;\t" {
			cells, _ := readRow(newRowReader(line, separator))
			if len(cells) == 2 && slices.Contains(shards, cells[1]) {
				return csvFormat{separator: separator, shard: 1, width: 2}
			}
			if key, shard, ok := headerColumns(cells); ok {
				return csvFormat{separator, offset, count, key, shard, len(cells)}
			}
		}
	}
	return csvFormat{separator: ',', shard: 1, width: 2}
}

func headerColumns(cells []string) (key, shard int, ok bool) {
	key, shard = slices.IndexFunc(cells, keyHeading.MatchString), slices.IndexFunc(cells, shardHeading.MatchString)
	if len(cells) == 2 {
		key = 1 - shard
	}
	return key, shard, len(cells) > 1 && shard >= 0
}

func (f csvFormat) pick(cells []string) (key, shard string, ok bool) {
	if len(cells) > f.width || len(cells) <= max(f.key, f.shard) {
		return "", "", false
	}
	return cells[f.key], cells[f.shard], cells[f.key] != ""
}

func newRowReader(text string, separator rune) *csv.Reader {
	rows := csv.NewReader(strings.NewReader(text))
	rows.Comma, rows.FieldsPerRecord = separator, -1
	rows.TrimLeadingSpace = separator != '\t' // it would swallow an empty cell's tab
	return rows
}

// readRow returns the next row's trimmed cells, without empty ones at the end.
func readRow(rows *csv.Reader) ([]string, error) {
	cells, err := rows.Read()
	if err != nil {
		return nil, err
	}
	width := 0
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
		if cells[i] != "" {
			width = i + 1
		}
	}
	return cells[:width], nil
}
