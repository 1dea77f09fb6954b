package elastic

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/shardstream/shardstream/sink"
)

// names derives the names of a pipeline's indexes and aliases from the pipeline's name, which has no dot or hyphen. The
// aliases that users query are <name>-<table>, and everything else starts with <name> and a dot. A search of <name>-*
// therefore finds each row once, even while a rebuild keeps two indexes of a table.
type names string

func (n names) all() string         { return string(n) + ".*" }
func (n names) allAliases() string  { return string(n) + "-*" }
func (n names) state() string       { return string(n) + ".state" }
func (n names) deadLetters() string { return string(n) + ".dead-letters" }

func (n names) alias(table string) string { return string(n) + "-" + tablePart(table) }

func (n names) indexPrefix(table string) string { return fmt.Sprintf("%s.%s.v", n, tablePart(table)) }

func (n names) index(view sink.View) string {
	return n.indexPrefix(view.Name) + strconv.Itoa(view.Generation)
}

func (n names) isIndexOf(table, index string) bool {
	generation, ok := strings.CutPrefix(index, n.indexPrefix(table))
	return ok && strings.Trim(generation, "0123456789") == ""
}

// writer is the write alias that a view's index is created with. It includes the nonce, so it tells that index from one
// of a view that was dropped and created again with the same generation. Rows are written through a fencing alias.
func (n names) writer(view sink.View) string {
	return writeAlias(n.index(view)) + "-" + hash(view.Nonce)[:8]
}

// fencingPrefix starts the name of a view's fencing alias, which is a write alias too. See fencingAliases.
func (n names) fencingPrefix(view sink.View) string { return writeAlias(n.index(view)) + "R-" }

func (n names) isFencing(view sink.View, alias string) bool {
	return strings.HasPrefix(alias, n.fencingPrefix(view))
}

// writeAlias is the name that all writes to an index go to. The server creates an index when a write names one that is
// missing, which would hide that the index was deleted. Capitals are legal in an alias but not in an index, so such a
// write fails instead. The require_alias option is not enough: it lets a versioned delete through.
func writeAlias(index string) string { return index + ".WRITE" }

var (
	plainTable = regexp.MustCompile(`^[a-z0-9_]+([.-][a-z0-9_]+)*$`)
	notPlain   = regexp.MustCompile(`[^a-z0-9_]+`)
)

// tablePart is a table's name as part of an index's name. A name that the server would refuse is simplified, and
// followed by two hyphens and a hash. No plain name has two hyphens in a row, so the two forms cannot collide.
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

// metadataField is the object that holds what the pipeline adds to each document.
const metadataField = "_shardstream"

var reservedFields = []string{
	metadataField, "__soft_deletes", "_all", "_data_stream_timestamp", "_doc", "_doc_count", "_feature", "_field_names",
	"_id", "_ignored", "_ignored_source", "_index", "_index_mode", "_inference_fields", "_meta", "_nested_path",
	"_parent", "_primary_term", "_recovery_source", "_recovery_source_size", "_routing", "_score", "_seq_no",
	"_shard_doc", "_size", "_source", "_tier", "_tombstone", "_ts_routing_hash", "_tsid", "_type", "_uid", "_version",
}

// needsPercent matches what must be percent-encoded in a field's name. A dot would make a nested object, and the server
// refuses a blank name. A percent sign is encoded only where it would look like an escape.
var needsPercent = regexp.MustCompile(`\.|%[0-9A-F]{2}|^[\pZ\pC]+$`)

// fieldName is a column's name in documents. It is the column's own, unless that means something to the server. No two
// columns get the same field.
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

// documentID is the identity itself, or its hash if it is empty or too long for an id. The hash's prefix cannot collide
// with an identity, in which a backslash never precedes a '#'.
func documentID(identity string) string {
	if identity == "" || len(identity) > maxIDBytes {
		return `\#` + hash(identity)
	}
	return identity
}
