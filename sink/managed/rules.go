package managed

import (
	"bytes"
	"iter"
	"strconv"

	"github.com/shardstream/shardstream/schema"
)

// Rules is the set of adjustments that a target has made to a value which its store cannot hold as it is.
// Each target applies some of the rules. Its page in the manual says when, and its metric counts them by name.
type Rules uint16

const (
	// Nulled stores NULL in place of the value.
	Nulled Rules = 1 << iota
	// Rounded drops digits.
	Rounded
	// Clamped stores the nearest value that is in range.
	Clamped
	// Rebased drops an array's explicit bounds.
	Rebased
	// Wrapped puts a JSON value that is not an object into one.
	Wrapped
	// Pruned drops the parts of a JSON value that are too long or too deep.
	Pruned
	// Flattened reduces an array to one dimension.
	Flattened
	// Unfilterable stores a text that is too long for exact matches.
	Unfilterable
	// Emptied stores an empty array in place of NULL.
	Emptied
)

// ruleNames are in the order of the bits.
var ruleNames = [...]string{
	"nulled", "rounded", "clamped", "rebased", "wrapped", "pruned", "flattened", "unfilterable", "emptied",
}

// Names yields the metric label of each rule in the set.
func (r Rules) Names() iter.Seq[string] {
	return func(yield func(string) bool) {
		for bit, name := range &ruleNames {
			if r&(1<<bit) != 0 && !yield(name) {
				return
			}
		}
	}
}

// JSONArray gives a row's value of an array column, which must not be NULL, as a JSON array.
// A row holds an array with explicit bounds as Postgres text, such as [0:1]={7,8}. Such a value is Rebased.
func JSONArray(typ *schema.Type, value []byte) ([]byte, Rules) {
	if schema.IsArray(value) {
		return value, 0
	}
	_, elements, _ := bytes.Cut(typ.Text(value), []byte("="))
	return typ.AppendJSON(nil, elements), Rebased
}

// RoundTrips tells whether a float of so many bits prints as the decimal text that it was parsed from.
// If it does not, storing the float has Rounded the value.
func RoundTrips(f float64, bits int, text []byte) bool {
	if bytes.IndexByte(text, '.') >= 0 {
		text = bytes.TrimSuffix(bytes.TrimRight(text, "0"), []byte("."))
	}
	var shortest [32]byte
	return bytes.Equal(strconv.AppendFloat(shortest[:0], f, 'f', -1, bits), text)
}
