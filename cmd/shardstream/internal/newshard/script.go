package newshard

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
)

// token is a word, a quoted name or text, or one other character.
type token struct {
	// gap is the white space and comments before it.
	gap, text string
	// nested is set within parentheses, and within the body of a function that is written in plain SQL.
	nested bool
}

// name returns what a quoted identifier stands for. pg_dump is told to quote them all, so any other word is a keyword.
func (t token) name() (name string, isName bool) {
	if !strings.HasPrefix(t.text, `"`) {
		return "", false
	}
	return strings.ReplaceAll(t.text[1:len(t.text)-1], `""`, `"`), true
}

// statement has at least one token, and lacks its semicolon.
type statement []token

func (s statement) String() string {
	return s[0].text + lists.Join(s[1:], "", func(t token) string { return t.gap + t.text })
}

// starts tells whether the statement begins with the keywords of any of the phrases.
func (s statement) starts(phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return s.hasAt(0, phrase) })
}

// after returns the position that follows a phrase of keywords, outside any parentheses, or 0 if there is none.
func (s statement) after(phrase string) int {
	for i := range s {
		if !s[i].nested && s.hasAt(i, phrase) {
			return i + len(strings.Fields(phrase))
		}
	}
	return 0
}

func (s statement) hasAt(i int, phrase string) bool {
	for word := range strings.FieldsSeq(phrase) {
		if i >= len(s) || s[i].text != word {
			return false
		}
		i++
	}
	return true
}

var (
	gapPattern = regexp.MustCompile(`^(?:\s|--[^\n]*)*`)
	// pg_dump doubles a quote inside a text, and never escapes it with a backslash.
	tokenPattern = regexp.MustCompile(`^(?s:(?:'[^']*')+|(?:"[^"]*")+|\$\w*\$|\\[^\n]*|[\w$]+|.)`)
	// guardCommand keeps psql from running commands that a server has put in a dump. Nothing here would run one.
	guardCommand = regexp.MustCompile(`^\\(un)?restrict \w+\s*$`)
)

// splitScript splits the output of pg_dump into statements.
func splitScript(script string) (statements []statement, err error) {
	var current statement
	depth := 0
	for {
		gap := gapPattern.FindString(script)
		script = script[len(gap):]
		if script == "" {
			break
		}
		text, err := nextToken(script)
		if err != nil {
			return nil, err
		}
		script = script[len(text):]
		switch {
		case guardCommand.MatchString(text) && current == nil:
			continue
		case text[0] == '\\':
			return nil, fmt.Errorf("it has the psql command %s, which is not understood", strings.Fields(text)[0])
		case text == ";" && depth == 0:
			if current != nil {
				statements, current = append(statements, current), nil
			}
			continue
		}
		current = append(current, token{gap, text, depth > 0})
		switch text {
		case "(", "ATOMIC", "CASE":
			depth++
		case ")", "END":
			depth--
		}
	}
	if current != nil {
		return nil, errors.New("it ends in the middle of a statement")
	}
	return statements, nil
}

func nextToken(script string) (string, error) {
	text := tokenPattern.FindString(script)
	if text == "'" || text == `"` {
		return "", errors.New("it has an unclosed quote")
	}
	if len(text) < 2 || text[0] != '$' || text[len(text)-1] != '$' {
		return text, nil
	}
	body := strings.Index(script[len(text):], text)
	if body < 0 {
		return "", errors.New("it has an unclosed dollar quote")
	}
	return script[:body+2*len(text)], nil
}
