package schema

import (
	"errors"
	"strings"
)

// Token names a write: its shard, and pg_current_wal_insert_lsn() there after the commit.
type Token struct {
	Shard string
	LSN   LSN
}

// String gives the form s1:0/16B3748.
func (t Token) String() string { return t.Shard + ":" + t.LSN.String() }

// ParseToken undoes String.
func ParseToken(text string) (Token, error) {
	shard, rest, _ := strings.Cut(text, ":")
	lsn, err := ParseLSN(rest)
	if err != nil || shard == "" {
		return Token{}, errors.New("a token is a shard and an LSN, such as s1:0/16B3748")
	}
	return Token{shard, lsn}, nil
}
