package index

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/form"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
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

// BadValue is a key or a bound that no row could have. Its text is for the caller.
type BadValue string

func (b BadValue) Error() string { return string(b) }

// explain turns the refusal of a spelling into a BadValue.
func explain(err error, column string) error {
	if !errors.Is(err, form.ErrInvalid) {
		return err
	}
	return BadValue(fmt.Sprintf("what was given for column %q is %v", column, err))
}

// Print gives the keys that a caller asks for as Postgres prints them. It leaves text as it is.
// The server is as in form.Form.Read.
func (d *Definition) Print(ctx context.Context, server pg.Querier, keys [][]string) ([][]string, error) {
	for _, values := range keys {
		if len(values) != len(d.Columns) {
			return nil, BadValue(fmt.Sprintf("index %s takes %d values for a key, for the columns %q, and got %d",
				d.View.Name, len(d.Columns), d.Columns, len(values)))
		}
	}
	if !slices.ContainsFunc(d.Forms.Key, func(f form.Form) bool { return !f.IsText() }) {
		return keys, nil
	}
	printed := lists.Map(keys, d.Normalized)
	for n, f := range d.Forms.Key {
		err := f.Read(ctx, server, lists.Map(printed, func(values []string) *string { return &values[n] })...)
		if errors.Is(err, form.ErrInvalid) && f.Array {
			err = fmt.Errorf("%w; to look up one element, the index needs each: true", err)
		}
		if err != nil {
			return nil, explain(err, d.Columns[n].Column)
		}
	}
	return printed, nil
}

// Normalized applies the index's normalisers to each of a key's values.
func (d *Definition) Normalized(values []string) []string {
	return lists.Map(values, func(value string) string { return string(d.normalizers.apply([]byte(value))) })
}

// StoredKey gives the stored form of a key from Print. In an ordered index, the keys of its entries start with that.
func (d *Definition) StoredKey(printed []string) []byte {
	var space [4][]byte
	values, size := space[:0], len(printed)
	for _, value := range printed {
		values, size = append(values, []byte(value)), size+len(value)
	}
	return d.appendKey(make([]byte, 0, size), values)
}

// appendKey appends the stored form of a key's printed values.
func (d *Definition) appendKey(dst []byte, values [][]byte) []byte {
	var space [4][]byte
	parts := space[:0]
	for n, value := range values {
		parts = append(parts, d.normalizers.apply(d.Forms.OfKey(n).Canonical(value)))
	}
	return Shorten(schema.JoinKey(dst, parts...), len(dst))
}
