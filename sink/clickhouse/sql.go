package clickhouse

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/sink"
)

var escaper = strings.NewReplacer(`\`, `\\`, "`", "\\`", `'`, `\'`, "\x00", `\0`, "\n", `\n`)

func identifier(name string) string { return "`" + escaper.Replace(name) + "`" }

func literal(text string) string { return "'" + escaper.Replace(text) + "'" }

// list joins what render makes of each item with commas.
func list[T any](items []T, render func(T) string) string {
	return lists.Join(items, ", ", render)
}

var plainName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_]*$`)

const encodedPrefix = "_x"

// storedName is a column's name in a storage table. A leading underscore could clash with the bookkeeping columns or
// the server's virtual ones, and a dot would mean a Nested structure, so any name that is not plain is encoded in
// hexadecimal.
func storedName(column string) string {
	switch {
	case column == localName:
		return "_local"
	case plainName.MatchString(column):
		return column
	}
	return encodedPrefix + hex.EncodeToString([]byte(column))
}

// sourceName undoes storedName. It is false for a bookkeeping column.
func sourceName(stored string) (string, bool) {
	if encoded, ok := strings.CutPrefix(stored, encodedPrefix); ok {
		name, err := hex.DecodeString(encoded)
		return string(name), err == nil
	}
	return stored, plainName.MatchString(stored)
}

// storageName names a view's storage table. The suffix _v<generation> keeps it apart from the bookkeeping tables.
func storageName(view sink.View) string {
	if plainName.MatchString(view.Name) {
		return fmt.Sprintf("%s_v%d", view.Name, view.Generation)
	}
	sum := sha256.Sum256([]byte(view.Name))
	return fmt.Sprintf("_%x_v%d", sum[:8], view.Generation)
}

// storageNameSQL is storageName for the SQL of a view's ID.
func storageNameSQL(id string) string {
	name := fmt.Sprintf("replaceRegexpOne(%s, '/[0-9]+/[^/]*$', '')", id)
	return fmt.Sprintf("concat(if(match(%[1]s, %[2]s), %[1]s, '_' || lower(hex(substring(SHA256(%[1]s), 1, 8)))), "+
		"'_v', splitByChar('/', %[3]s)[-2])", name, literal(plainName.String()), id)
}

// table is the full name of a table in the private database.
func (t *Target) table(name string) string { return identifier(t.private) + "." + identifier(name) }

func (t *Target) onCluster() string {
	if t.config.Cluster == "" {
		return ""
	}
	return " ON CLUSTER " + identifier(t.config.Cluster)
}

// engine is the ENGINE clause of a private table that keeps each key's highest version.
func (t *Target) engine(table, arguments string) string {
	if !t.config.Replicated {
		return "ENGINE = ReplacingMergeTree(" + arguments + ")"
	}
	path := "/clickhouse/shardstream/" + t.public + "/" + table
	return "ENGINE = ReplicatedReplacingMergeTree(" + literal(path) + ", '{replica}', " + arguments + ")"
}

// durabilitySettings is the SETTINGS clause of every table. An insert is on disk when it is acknowledged. The server
// must also not drop an insert as a duplicate of an earlier one, whose rows may have been removed since.
func (t *Target) durabilitySettings() string {
	window := "non_replicated_deduplication_window"
	if t.config.Replicated {
		window = "replicated_deduplication_window"
	}
	return "SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, " + window + " = 0"
}
