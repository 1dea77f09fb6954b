package clickhouse

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"

	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

var escaper = strings.NewReplacer(`\`, `\\`, "`", "\\`", `'`, `\'`, "\x00", `\0`, "\n", `\n`)

func identifier(name string) string { return "`" + escaper.Replace(name) + "`" }

func literal(text string) string { return "'" + escaper.Replace(text) + "'" }

// list joins what render makes of each item with commas.
func list[T any](items []T, render func(T) string) string {
	return strings.Join(managed.Map(items, render), ", ")
}

var plainName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_]*$`)

const encodedPrefix = "_x"

// storedName is a column's name in a storage table. There a leading underscore could clash with our columns
// or the server's, and a dot would mean a Nested structure, so all but plain names are in hexadecimal.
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

// storageName names a view's table. No bookkeeping table ends like it.
func storageName(view sink.View) string {
	if plainName.MatchString(view.Name) {
		return fmt.Sprintf("%s_v%d", view.Name, view.Generation)
	}
	sum := sha256.Sum256([]byte(view.Name))
	return fmt.Sprintf("_%x_v%d", sum[:8], view.Generation)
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

// durabilitySettings holds the settings of every table. An insert is on disk when it is acknowledged, and is never
// dropped for looking like an earlier one: the rows of that one may have been removed since.
func (t *Target) durabilitySettings() string {
	window := "non_replicated_deduplication_window"
	if t.config.Replicated {
		window = "replicated_deduplication_window"
	}
	return "SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, " + window + " = 0"
}
