package elastic

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/sink"
)

// names is a pipeline's name, which has neither dots nor hyphens. Users' aliases follow it with a hyphen
// and all else with a dot, so that <name>-* finds each row once, even during a rebuild.
type names string

func (n names) all() string         { return string(n) + ".*" }
func (n names) state() string       { return string(n) + ".state" }
func (n names) deadLetters() string { return string(n) + ".dead-letters" }

func (n names) alias(table string) string { return string(n) + "-" + tablePart(table) }

func (n names) index(view sink.View) string {
	return fmt.Sprintf("%s.%s.v%d", n, tablePart(view.Name), view.Generation)
}

func (n names) isIndexOf(table, index string) bool {
	generation, ok := strings.CutPrefix(index, fmt.Sprintf("%s.%s.v", n, tablePart(table)))
	return ok && strings.Trim(generation, "0123456789") == ""
}

// writer has the nonce, so that a late write misses a view that was dropped and made again.
func (n names) writer(view sink.View) string {
	return writeAlias(n.index(view)) + "-" + hash(view.Nonce)[:8]
}

// writeAlias is the name that all writes go to. Capitals are legal in an alias but not in an index, so no write
// can create an index that was deleted. require_alias does not do that: it lets a versioned delete through.
func writeAlias(index string) string { return index + ".WRITE" }

var (
	plainTable = regexp.MustCompile(`^[a-z0-9_]+([.-][a-z0-9_]+)*$`)
	notPlain   = regexp.MustCompile(`[^a-z0-9_]+`)
)

// tablePart sets a hash off with two hyphens, which no plain name has.
func tablePart(table string) string {
	const longest = 127
	if len(table) <= longest && plainTable.MatchString(table) {
		return table
	}
	readable := notPlain.ReplaceAllString(strings.ToLower(table), "_")
	return readable[:min(len(readable), longest)] + "--" + hash(table)[:12]
}

func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// metadataField holds what the pipeline adds to a document.
const metadataField = "_shardstream"

var reservedFields = []string{
	metadataField, "__soft_deletes", "_all", "_data_stream_timestamp", "_doc", "_doc_count", "_feature", "_field_names", "_id",
	"_ignored", "_ignored_source", "_index", "_index_mode", "_inference_fields", "_meta", "_nested_path", "_parent",
	"_primary_term", "_recovery_source", "_recovery_source_size", "_routing", "_score", "_seq_no", "_shard_doc", "_size",
	"_source", "_tier", "_tombstone", "_ts_routing_hash", "_tsid", "_type", "_uid", "_version",
}

// A dot would make an object, and a blank name is refused. A percent sign is escaped only where it looks like an escape.
var needsPercent = regexp.MustCompile(`\.|%[0-9A-F]{2}|^[\pZ\pC]+$`)

// fieldName is a column's name in documents: its own, unless the server would give that a meaning.
// No two columns share one.
func fieldName(column string) string {
	if slices.Contains(reservedFields, strings.TrimRight(column, "_")) {
		return column + "_"
	}
	return needsPercent.ReplaceAllStringFunc(column, func(match string) string {
		if match[0] == '%' {
			return "%25" + match[1:]
		}
		return strings.ReplaceAll(fmt.Sprintf(" % X", match), " ", "%")
	})
}

const maxIDBytes = 512

// documentID is the identity itself where the server takes it as an id. No identity has a backslash before a '#'.
func documentID(identity string) string {
	if identity == "" || len(identity) > maxIDBytes {
		return `\#` + hash(identity)
	}
	return identity
}
