package index

import (
	"bytes"
	"slices"

	"golang.org/x/text/unicode/norm"

	"github.com/shardstream/shardstream/internal/form"
)

// normalizers are those that an index names.
type normalizers struct{ trim, lower, nfc, digits bool }

func normalizersOf(names []string) normalizers {
	has := func(name string) bool { return slices.Contains(names, name) }
	return normalizers{trim: has("trim"), lower: has("lower"), nfc: has("nfc"), digits: has("digits")}
}

func isNoDigit(c byte) bool { return c < '0' || c > '9' }

// apply goes in a fixed order, however the configuration lists them. It does not write to its argument.
// Lower-casing can take text out of NFC, so NFC is applied again after it.
func (n normalizers) apply(text []byte) []byte {
	if n.digits {
		return slices.DeleteFunc(bytes.Clone(text), isNoDigit)
	}
	if n.trim {
		text = bytes.TrimSpace(text)
	}
	if n.nfc {
		text = norm.NFC.Bytes(text)
	}
	if n.lower {
		text = form.LowerRunes(text)
	}
	if n.lower && n.nfc {
		text = norm.NFC.Bytes(text)
	}
	return text
}

// The characters that trim removes, as SQL. A database that is not in UTF-8 may be unable to name any beyond ASCII.
const (
	asciiSpace   = `E' \t\n\x0B\f\r'`
	unicodeSpace = `E' \t\n\x0B\f\r\u0085\u00A0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009` +
		`\u200A\u2028\u2029\u202F\u205F\u3000'`
)

// NormalizedSQL applies the normalisers to an SQL expression, on a database that is in UTF-8 or not.
// A shard needs an index on this very expression for scatter-gather to be fast.
func (d *Definition) NormalizedSQL(text string, utf8 bool) string {
	n := d.normalizers
	switch {
	case n.digits:
		return "regexp_replace(" + text + ", '[^0-9]', '', 'g')"
	case n.trim && utf8:
		text = "btrim(" + text + ", " + unicodeSpace + ")"
	case n.trim:
		text = "btrim(" + text + ", " + asciiSpace + ")"
	}
	if n.lower {
		text = "lower(" + text + ")"
	}
	if n.nfc && utf8 {
		text = "normalize(" + text + ")"
	}
	return text
}
