package pg

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"unicode/utf8"

	"github.com/shardstream/shardstream/internal/lists"
)

const (
	maxCharacterBytes = 4
	// learnedAtOnce is how far into a value one question to the server looks for new characters.
	learnedAtOnce = 10_000
)

// Decoder turns a database's own bytes into UTF-8. It knows nothing about encodings: it asks the server about each
// character the first time that it meets it, and remembers the answer.
type Decoder struct {
	db       Querier
	encoding Encoding

	mu sync.RWMutex
	// known is keyed by a character's bytes. In a server's encodings no character is the start of another, and an ASCII
	// byte is never a part of one.
	known map[string]character
}

type character struct {
	text string
	// lossy is set if the server converts text back to other bytes. EUC_JP has two codes for some characters.
	lossy bool
}

// NewDecoder takes a pool that no caller of Decode holds a connection of.
func NewDecoder(db Querier, encoding Encoding) *Decoder {
	return &Decoder{db: db, encoding: encoding, known: map[string]character{}}
}

// Decode returns what Postgres would send a UTF-8 client, with substitutes where it would fail. It returns ASCII as it
// is. lossy is set if writing the text through Encoding.Escape would not store the same bytes.
func (d *Decoder) Decode(ctx context.Context, value []byte) (text []byte, lossy bool, err error) {
	if !slices.ContainsFunc(value, func(b byte) bool { return b >= utf8.RuneSelf }) {
		return value, false, nil
	}
	text = make([]byte, 0, len(value)+len(value)/2)
	for len(value) > 0 {
		if value[0] < utf8.RuneSelf {
			text, value = append(text, value[0]), value[1:]
			continue
		}
		c, size := d.first(value)
		if size == 0 {
			if err := d.learn(ctx, value); err != nil {
				// The cause is not wrapped, since callers take a data exception to mean that a key matches no row.
				return nil, false, fmt.Errorf("convert text from %s: %s", d.encoding, WithoutValues(err).Error())
			}
			continue
		}
		text, value, lossy = append(text, c.text...), value[size:], lossy || c.lossy
	}
	return text, lossy, nil
}

// first returns the character that a value starts with, and its size, which is 0 if the character is new.
func (d *Decoder) first(value []byte) (character, int) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for size := 1; size <= min(len(value), maxCharacterBytes); size++ {
		if c, ok := d.known[string(value[:size])]; ok {
			return c, size
		}
	}
	return character{}, 0
}

// learn asks the server about the new characters at the start of a value.
func (d *Decoder) learn(ctx context.Context, value []byte) error {
	split, err := Column[[]byte](ctx, d.db, `
		SELECT DISTINCT convert_to(c, 'SQL_ASCII') FROM string_to_table(left(convert_from($1, $2), $3), NULL) c
		WHERE getdatabaseencoding() = $2`, value, string(d.encoding), learnedAtOnce)
	if err != nil {
		return err
	}
	if len(split) == 0 {
		return errors.New("the database has been replaced by one with another encoding")
	}
	var codes []string
	for _, code := range split {
		if _, size := d.first(code); size == 0 {
			codes = append(codes, string(code))
		}
	}
	texts, err := d.convert(ctx, codes, string(d.encoding), "UTF8")
	if err != nil {
		return err
	}
	back, err := d.convert(ctx, slices.Collect(maps.Values(texts)), "UTF8", string(d.encoding))
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, code := range codes {
		text, converted := texts[code]
		for i := 0; !converted && i < len(code); i++ {
			text += string(substitutes + rune(code[i]))
		}
		d.known[code] = character{text: text, lossy: converted && back[text] != code}
	}
	return nil
}

// convert has the server convert each character, and leaves out those that it cannot.
func (d *Decoder) convert(ctx context.Context, characters []string, from, to string) (map[string]string, error) {
	converted := map[string]string{}
	err := InBatches(characters, learnedAtOnce, func(batch []string) error {
		pairs, err := All[struct{ From, To []byte }](ctx, d.db,
			`SELECT c, convert(c, $2, $3) FROM unnest($1::bytea[]) c`,
			lists.Map(batch, func(c string) []byte { return []byte(c) }), from, to)
		for _, pair := range pairs {
			converted[string(pair.From)] = string(pair.To)
		}
		return err
	})
	return converted, err
}
