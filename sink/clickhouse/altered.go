package clickhouse

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
)

// Each CREATE and ALTER of a storage table adds an empty column for its revision, whose comment has the types that the
// statement gave to columns. The record is thus as atomic as the change, and any other change was made by hand.
const revisionPrefix = "_revision_"

// declareRevision is a revision's column as CREATE TABLE and ADD COLUMN take it.
func declareRevision(revision int, columns []column) string {
	types := map[string]string{}
	for _, c := range columns {
		types[storedName(c.name)] = c.typ.String()
	}
	record, _ := json.Marshal(types) // strings cannot fail
	return fmt.Sprintf("%s%d UInt8 ALIAS 0 COMMENT %s", revisionPrefix, revision, literal(string(record)))
}

// recordedTypes adds up the revisions' records, by stored name. A revision of an earlier release has none and may have
// changed any column, so it voids those before it.
func recordedTypes(columns []describedColumn) map[string]string {
	types := map[string]string{}
	for _, c := range columns {
		if strings.HasPrefix(c.name, revisionPrefix) && json.Unmarshal([]byte(c.comment), &types) != nil {
			clear(types)
		}
	}
	return types
}

// harm says how a storage table was altered by hand so that it loses rows or values. It is empty if it was not.
func (d described) harm() string {
	if len(d.columns) == 0 {
		return "" // the table is gone
	}
	types := recordedTypes(d.columns)
	for declared := range strings.SplitSeq(versionColumns, ", ") {
		name, typ, _ := strings.Cut(declared, " ")
		types[name] = typ
	}
	present := map[string]describedColumn{}
	for _, c := range d.columns {
		present[c.name] = c
	}
	rowsExpire, expiring := expiries(d.withTTL)
	for _, stored := range lists.Keys(types) {
		c, exists := present[stored]
		name, _ := sourceName(stored)
		switch {
		case !exists:
			return fmt.Sprintf("column %q was dropped or renamed", name)
		case !holdsAll(c.typ, types[stored]):
			return fmt.Sprintf("column %q was changed from %s to %s", name, types[stored], c.typ)
		case cmp.Or(c.defaultKind, "DEFAULT") != "DEFAULT":
			return fmt.Sprintf("column %q was made %s", name, c.defaultKind)
		case slices.Contains(expiring, stored):
			return fmt.Sprintf("column %q was given a TTL", name)
		}
	}
	if rowsExpire {
		return "it was given a TTL that removes rows"
	}
	return ""
}

// holdsAll tells whether a column of one type keeps each value of another as it is.
func holdsAll(present, recorded string) bool {
	if present == recorded {
		return true
	}
	p, err := parseType(present)
	r, _ := parseType(recorded) // this package wrote it
	return err == nil && p.kind == r.kind && p.array == r.array && p.nullable == r.nullable &&
		p.width >= r.width && p.scale >= r.scale && (p.kind != kindDecimal || p.integralDigits() >= r.integralDigits())
}

// These read a CREATE statement as the server prints it. A stored name has no character that needs an escape.
var (
	stringLiteral = regexp.MustCompile(`'(?:[^'\\]|\\.)*'`)
	afterColumns  = regexp.MustCompile(`, (?:INDEX|PROJECTION|CONSTRAINT) |\) ENGINE = `)
	columnTTL     = regexp.MustCompile("`(\\w+)` [^`]* TTL ")
	tableTTL      = regexp.MustCompile(markerColumn + `\) TTL (.*) SETTINGS `)
	innermost     = regexp.MustCompile(`\([^()]*\)|\[[^][]*\]`)
	keepsRows     = regexp.MustCompile(` (?:TO DISK|TO VOLUME|RECOMPRESS CODEC)\b`)
)

// expiries tells whether a CREATE statement has a TTL that removes rows, and which columns have one that clears them.
// No system table has that.
func expiries(create string) (rows bool, columns []string) {
	create = stringLiteral.ReplaceAllString(create, "''")
	for _, match := range columnTTL.FindAllStringSubmatch(afterColumns.Split(create, 2)[0]+" ", -1) {
		columns = append(columns, match[1])
	}
	match := tableTTL.FindStringSubmatch(create)
	if match == nil {
		return false, columns
	}
	rules := match[1]
	for innermost.MatchString(rules) {
		rules = innermost.ReplaceAllString(rules, "")
	}
	removes := func(rule string) bool { return !keepsRows.MatchString(rule) }
	return slices.ContainsFunc(strings.Split(rules, ","), removes), columns
}
