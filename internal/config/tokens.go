package config

import (
	"slices"
	"strings"
	"unicode"

	"github.com/shardstream/shardstream/internal/lists"
)

// Right is a kind of request to the API.
type Right string

// The rights that a token can have.
const (
	Metrics   Right = "metrics"
	Status    Right = "status"
	Placement Right = "placement"
	Lookup    Right = "lookup"
	// Rows adds rows=true to Lookup.
	Rows   Right = "rows"
	Claims Right = "claims"
)

var allRights = []string{
	string(Metrics), string(Status), string(Placement), string(Lookup), string(Rows), string(Claims),
}

// Token lets its bearer use the API. The file may give it as a single word, which then has all rights.
type Token struct {
	Token string  `yaml:"token"`
	Allow []Right `yaml:"allow"`
	// Indexes, unless it is nil, lists the only ones that it may use.
	Indexes []string `yaml:"indexes"`
}

// Covers tells whether the token may use an index.
func (t *Token) Covers(index string) bool {
	return t.Indexes == nil || slices.Contains(t.Indexes, index)
}

func (c checker) checkTokens() {
	for i, token := range c.API.Tokens {
		at := path{"api", "tokens"}.index(i)
		if token.Token == "" || strings.ContainsFunc(token.Token, unicode.IsSpace) {
			c.add(at, "is empty or contains white space; give a long random word")
		}
		if len(token.Allow) == 0 {
			c.add(at.key("allow"), "is missing or empty; list some of %s", strings.Join(allRights, ", "))
		}
		for n, right := range token.Allow {
			c.checkChoice(at.key("allow").index(n), string(right), allRights...)
		}
		if slices.Contains(token.Allow, Rows) && !slices.Contains(token.Allow, Lookup) {
			c.add(at.key("allow"), "has rows, which only adds to lookup; add lookup")
		}
		if token.Indexes == nil && c.has(at.key("indexes")) {
			c.add(at.key("indexes"), "is empty; list the indexes that the token may use, or remove it to allow all")
		}
		for n, index := range token.Indexes {
			if _, known := c.GSI.Indexes[index]; !known {
				c.add(at.key("indexes").index(n), "is no index; %s", suggest(index, lists.Keys(c.GSI.Indexes)))
			}
		}
		if slices.ContainsFunc(c.API.Tokens[:i], func(other Token) bool {
			return other.Token == token.Token &&
				(!slices.Equal(other.Allow, token.Allow) || !slices.Equal(other.Indexes, token.Indexes))
		}) {
			c.add(at, "repeats an earlier token with other rights; give each entry a word of its own")
		}
	}
}
