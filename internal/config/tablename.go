package config

import (
	"errors"
	"fmt"
	"strings"
)

const (
	defaultSchema = "public"
	// Postgres silently cuts longer names, which would then never match its catalogue.
	maxIdentifierBytes = 63
)

// TableName returns a table's canonical name: the relation alone in schema public, otherwise
// schema.relation. A part is quoted only if it contains a dot or a double quote.
func TableName(schema, relation string) string {
	if schema == defaultSchema {
		return quoteIfNeeded(relation)
	}
	return quoteIfNeeded(schema) + "." + quoteIfNeeded(relation)
}

func quoteIfNeeded(part string) string {
	if !strings.ContainsAny(part, `."`) {
		return part
	}
	return `"` + strings.ReplaceAll(part, `"`, `""`) + `"`
}

// ParseTableName splits a name written as in SQL, except that unquoted parts keep their case.
// The schema defaults to public.
func ParseTableName(s string) (schema, relation string, err error) {
	schema = defaultSchema
	relation, rest, err := cutIdentifier(s)
	if err == nil && rest != "" {
		schema = relation
		relation, rest, err = cutIdentifier(rest[1:])
	}
	if err == nil && rest != "" {
		err = errors.New("has more than two parts")
	}
	if err != nil {
		return "", "", fmt.Errorf(`table name %q %w; write it like orders, billing.invoices or "My.Table"`, s, err)
	}
	return schema, relation, nil
}

// cutIdentifier takes one part off the front of s. The rest is empty or starts with a dot.
func cutIdentifier(s string) (part, rest string, err error) {
	if strings.HasPrefix(s, `"`) {
		for rest = s; strings.HasPrefix(rest, `"`); {
			piece, after, closed := strings.Cut(rest[1:], `"`)
			if !closed {
				return "", "", errors.New("has an unclosed quote")
			}
			part, rest = part+`"`+piece, after
		}
		part = part[1:]
	} else if end := strings.IndexAny(s, `."`); end >= 0 {
		part, rest = s[:end], s[end:]
	} else {
		part = s
	}
	switch {
	case rest != "" && rest[0] != '.':
		return "", "", errors.New("has a quote in the middle of a part")
	case part == "":
		return "", "", errors.New("has an empty part")
	case len(part) > maxIdentifierBytes:
		return "", "", fmt.Errorf("has a part longer than Postgres's %d bytes", maxIdentifierBytes)
	case strings.ContainsRune(part, 0):
		return "", "", errors.New("contains a NUL")
	}
	return part, rest, nil
}

// ResolveTable returns the canonical name of a configured table, however s spells it.
func (c *Config) ResolveTable(s string) (canonical string, err error) {
	schema, relation, err := ParseTableName(s)
	if err != nil {
		return "", err
	}
	canonical = TableName(schema, relation)
	if _, ok := c.Table(canonical); !ok {
		if c.Skips(canonical) {
			return "", fmt.Errorf("table %q is skipped under tables; give it an entry of its own there", s)
		}
		return "", fmt.Errorf("table %q is not listed under tables; %s", s, suggest(canonical, c.entryNames()))
	}
	return canonical, nil
}
