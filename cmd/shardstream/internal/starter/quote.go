package starter

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
)

var (
	plainWord   = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.]*$`)
	yamlKeyword = regexp.MustCompile(`(?i)^(null|true|false|yes|no|on|off|y|n)$`)
)

// mappingKey writes a key of a YAML mapping, in which variables are not expanded.
func mappingKey(text string) string {
	if plainWord.MatchString(text) && !yamlKeyword.MatchString(text) {
		return text
	}
	return strconv.Quote(text)
}

// value writes a YAML value, in which ${ must be escaped.
func value(text string) string { return mappingKey(strings.ReplaceAll(text, "${", "$${")) }

func list(texts []string) string {
	return "[" + lists.Join(texts, ", ", value) + "]"
}

// oneLine replaces control characters, with which a name could end a YAML comment or send commands to a terminal.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

// namePart quotes a schema's or a table's name where needed, so that a * in it is not read as a wildcard.
func namePart(name string) string {
	if strings.ContainsAny(name, `."*`) {
		return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
	}
	return name
}

// inSchema qualifies a written name or pattern.
func inSchema(schema, written string) string {
	if schema == publicSchema {
		return written
	}
	return namePart(schema) + "." + written
}

func exactName(schema, relation string) string { return inSchema(schema, namePart(relation)) }

// ShardedLine writes the line under tables that gives a table a shard key, and keeps its entry's other options.
func ShardedLine(schema, relation, shardKey string, entry config.Table) string {
	options := string(shardedBy(shardKey))
	if len(entry.Exclude) > 0 {
		options += ", exclude: " + list(entry.Exclude)
	}
	if entry.Only != nil {
		options += ", only: " + list(entry.Only)
	}
	if entry.ReplicaIdentity != "" {
		options += ", replica_identity: " + entry.ReplicaIdentity
	}
	return mappingKey(exactName(schema, relation)) + ": {" + options + "}"
}
