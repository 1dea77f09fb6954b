package placement

import (
	"cmp"
	"fmt"
	"strings"
)

// KeyType says which texts are keys and how they are ordered.
type KeyType string

const (
	// Integer keys are decimal integers of any size, ordered by value.
	Integer KeyType = "integer"
	// Text keys are any text, ordered by their UTF-8 bytes.
	Text KeyType = "text"
	// UUID keys are lower-case and hyphenated, ordered by their bytes.
	UUID KeyType = "uuid"
)

// accepts takes only the spelling that Postgres prints. A second spelling, such as 007,
// would miss the directory's entry for 7 and be placed elsewhere.
func (t KeyType) accepts(key string) bool {
	switch t {
	case Integer:
		return isInteger(key)
	case UUID:
		return isUUID(key)
	default:
		return true
	}
}

func (t KeyType) check(key string) error {
	switch {
	case t.accepts(key):
		return nil
	case t == Integer:
		return fmt.Errorf(
			"%q is not an integer as Postgres prints it; write digits with an optional minus and no leading zeros", key)
	default:
		return fmt.Errorf("%q is not a uuid as Postgres prints it; "+
			"write it in lower case with hyphens, like 80000000-0000-0000-0000-000000000000", key)
	}
}

// Compare orders two keys of the type, as ranges do. Both must pass CheckKey.
func (t KeyType) Compare(a, b string) int {
	if t != Integer {
		return strings.Compare(a, b)
	}
	byMagnitude := cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
	switch negativeA, negativeB := a[0] == '-', b[0] == '-'; {
	case negativeA && negativeB:
		return -byMagnitude
	case negativeA:
		return -1
	case negativeB:
		return 1
	default:
		return byMagnitude
	}
}

func isInteger(key string) bool {
	digits := strings.TrimPrefix(key, "-")
	if digits == "" || digits[0] == '0' {
		return key == "0"
	}
	return strings.TrimLeft(digits, "0123456789") == ""
}

func isUUID(key string) bool {
	const form = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"
	if len(key) != len(form) {
		return false
	}
	for i := range len(form) {
		c := key[i]
		isHex := '0' <= c && c <= '9' || 'a' <= c && c <= 'f'
		if form[i] == '-' && c != '-' || form[i] == 'x' && !isHex {
			return false
		}
	}
	return true
}
