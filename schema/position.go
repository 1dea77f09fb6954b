package schema

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// LSN is a place in one shard's WAL. LSNs of different shards, or eras, cannot be compared.
type LSN uint64

// String gives the form that Postgres prints.
func (l LSN) String() string { return fmt.Sprintf("%X/%X", uint32(l>>32), uint32(l)) }

// ParseLSN reads the form that Postgres prints.
func ParseLSN(text string) (LSN, error) {
	upper, lower, _ := strings.Cut(text, "/")
	high, errHigh := strconv.ParseUint(upper, 16, 32)
	low, errLow := strconv.ParseUint(lower, 16, 32)
	if errHigh != nil || errLow != nil {
		return 0, fmt.Errorf("%q is not an LSN such as 0/16B3748", text)
	}
	return LSN(high<<32 | low), nil
}

// Position orders the records of one source. A replay of the WAL gives the same positions.
type Position struct {
	Era uint64 `json:"era"`
	// Commit is the LSN of the transaction's commit record.
	Commit LSN `json:"commit"`
	// Ordinal counts the transaction's change messages, before any filtering.
	Ordinal uint64 `json:"ordinal"`
	// Part separates the records that one message becomes.
	Part uint64 `json:"part"`
}

// Compare orders positions of the same source.
func (p Position) Compare(q Position) int {
	return cmp.Or(cmp.Compare(p.Era, q.Era), cmp.Compare(p.Commit, q.Commit),
		cmp.Compare(p.Ordinal, q.Ordinal), cmp.Compare(p.Part, q.Part))
}

const positionPrefix = "v1:"

// AppendPosition appends the position header's value: v1:source:era:commit:ordinal:part, in decimal.
func AppendPosition(dst []byte, source string, p Position) []byte {
	dst = append(append(dst, positionPrefix...), source...)
	for _, n := range [...]uint64{p.Era, uint64(p.Commit), p.Ordinal, p.Part} {
		dst = strconv.AppendUint(append(dst, ':'), n, 10)
	}
	return dst
}

// ParsePosition undoes AppendPosition.
func ParsePosition(header []byte) (source []byte, p Position, err error) {
	rest, ok := bytes.CutPrefix(header, []byte(positionPrefix))
	if !ok {
		return nil, p, fmt.Errorf("%w: it has no position of format %d; a newer release or another program wrote it",
			ErrMalformed, Format)
	}
	source, rest, _ = bytes.Cut(rest, []byte(":"))
	var numbers [4]uint64
	if err := parseNumbers(rest, numbers[:]); err != nil {
		return nil, p, err
	}
	return source, Position{numbers[0], LSN(numbers[1]), numbers[2], numbers[3]}, nil
}

// parseNumbers reads decimal numbers with ':' between them. strconv would take a tenth of a consumer's time.
func parseNumbers(text []byte, into []uint64) error {
	for i := range into {
		var n uint64
		digits := 0
		for ; digits < len(text) && isDigit(text[digits]); digits++ {
			digit := uint64(text[digits] - '0')
			if n >= math.MaxUint64/10 && n > (math.MaxUint64-digit)/10 {
				return ErrMalformed
			}
			n = n*10 + digit
		}
		into[i], text = n, text[digits:]
		last := i == len(into)-1
		if digits == 0 || last != (len(text) == 0) || !last && text[0] != ':' {
			return ErrMalformed
		}
		text = text[min(1, len(text)):]
	}
	return nil
}
