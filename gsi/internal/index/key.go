package index

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"golang.org/x/text/unicode/norm"

	"github.com/shardstream/shardstream/schema"
)

const (
	// MaxStoredBytes limits a stored key and an entry's id, so that the two together fit in a B-tree entry.
	MaxStoredBytes = 512
	// HashedPrefix starts a key or an id that was longer, and is stored as its hash.
	// No other can start with it, because schema.JoinKey never puts '#' after an unescaped backslash.
	HashedPrefix = `\#`
)

// Shorten replaces joined[start:] by its hash if it is too long to store. It overwrites joined.
// An entry's id is its row's identity, shortened.
func Shorten(joined []byte, start int) []byte {
	if len(joined)-start <= MaxStoredBytes {
		return joined
	}
	sum := sha256.Sum256(joined[start:])
	return hex.AppendEncode(append(joined[:start], HashedPrefix...), sum[:])
}

// ShortenSQL is Shorten for an SQL expression of type text. The result is a bytea, which sorts as stored ids do.
func ShortenSQL(text string) string {
	return fmt.Sprintf(
		`CASE WHEN length(%[1]s) > %d THEN convert_to('%s' || encode(sha256(%[1]s), 'hex'), 'UTF8') ELSE %[1]s END`,
		`convert_to(`+text+`, 'UTF8')`, MaxStoredBytes, HashedPrefix)
}

// StoredKey gives the stored form of a key that a caller asks for.
func (d *Definition) StoredKey(values []string) ([]byte, error) {
	if len(values) != len(d.Columns) {
		return nil, fmt.Errorf("index %s takes %d values for a key, for the columns %q, and got %d",
			d.View.Name, len(d.Columns), d.Columns, len(values))
	}
	var space [4][]byte
	parts, size := space[:0], len(values)
	for _, value := range values {
		parts, size = append(parts, []byte(value)), size+len(value)
	}
	return d.appendKey(make([]byte, 0, size), parts), nil
}

// appendKey appends the stored form of a key. It replaces each of the parts by its normalised form.
func (d *Definition) appendKey(dst []byte, parts [][]byte) []byte {
	for i, part := range parts {
		parts[i] = d.Normalized(part)
	}
	return Shorten(schema.JoinKey(dst, parts...), len(dst))
}

// Normalized applies the index's normalisers to one value, in a fixed order however the configuration lists them.
// Lower-casing can take text out of NFC, so NFC is applied again after it.
func (d *Definition) Normalized(text []byte) []byte {
	if d.trim {
		text = bytes.TrimSpace(text)
	}
	if d.nfc {
		text = norm.NFC.Bytes(text)
	}
	if d.lower && slices.ContainsFunc(text, func(c byte) bool { return c >= 0x80 || 'A' <= c && c <= 'Z' }) {
		text = bytes.ToLower(text)
		if d.nfc {
			text = norm.NFC.Bytes(text)
		}
	}
	return text
}

// The characters that trim removes, as SQL. A database that is not in UTF-8 may be unable to name any beyond ASCII.
const (
	asciiSpace   = `E' \t\n\x0B\f\r'`
	unicodeSpace = `E' \t\n\x0B\f\r\u0085\u00A0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009` +
		`\u200A\u2028\u2029\u202F\u205F\u3000'`
)

// NormalizedSQL is Normalized for an SQL expression, on a database that is in UTF-8 or not.
// A shard needs an index on this very expression for scatter-gather to be fast.
func (d *Definition) NormalizedSQL(text string, utf8 bool) string {
	switch {
	case d.trim && utf8:
		text = "btrim(" + text + ", " + unicodeSpace + ")"
	case d.trim:
		text = "btrim(" + text + ", " + asciiSpace + ")"
	}
	if d.lower {
		text = "lower(" + text + ")"
	}
	if d.nfc && utf8 {
		text = "normalize(" + text + ")"
	}
	return text
}
