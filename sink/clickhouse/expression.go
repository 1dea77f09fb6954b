package clickhouse

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// sqlToken matches a quoted name, a string, a number, a word, or one character of an operator.
var (
	sqlToken = regexp.MustCompile("^(?s:" + quotedPattern("`") + "|" + quotedPattern(`"`) + "|" + quotedPattern("'") +
		`|\d[\w.]*|[\pL_][\pL\pN_]*|[-+*/%<>=!|?:,()\[\]\s])`)
	word    = regexp.MustCompile(`^[\pL_]`)
	escaped = regexp.MustCompile(`(?s)\\(.)`)
)

func quotedPattern(quote string) string {
	return fmt.Sprintf(`%[1]s(?:[^%[1]s\\]|\\.|%[1]s%[1]s)*%[1]s`, quote)
}

var errNotOneExpression = errors.New("is not one expression: check its quotes and brackets, and leave out comments")

// translate turns an entry of order_by or partition_by into SQL over the stored names, and lists the columns it reads.
// The entry is a column's name as it is, or an expression in which unusual names are quoted.
func translate(entry string, columns []string) (sql string, reads []string, err error) {
	if slices.Contains(columns, entry) {
		return identifier(storedName(entry)), []string{entry}, nil
	}
	var out strings.Builder
	depth := 0
	for rest := entry; rest != ""; {
		next := sqlToken.FindString(rest)
		if next == "" || slices.Contains([]string{"--", "/*", "//"}, rest[:min(2, len(rest))]) {
			return "", nil, errNotOneExpression
		}
		rest = rest[len(next):]
		name, quoted := unquoteName(next)
		called := strings.HasPrefix(strings.TrimSpace(rest), "(")
		switch {
		case slices.Contains(columns, name) && (quoted || word.MatchString(next) && !called):
			next, reads = identifier(storedName(name)), append(reads, name)
		case quoted || next[0] == '_':
			return "", nil, fmt.Errorf("names %q, which is not a copied column", name)
		case next == "(" || next == "[":
			depth++
		case next == ")" || next == "]":
			depth--
		}
		if depth < 0 || depth == 0 && next == "," {
			return "", nil, errNotOneExpression
		}
		out.WriteString(next)
	}
	switch {
	case depth != 0:
		return "", nil, errNotOneExpression
	case len(reads) == 0:
		return "", nil, errors.New("names no copied column")
	}
	return out.String(), reads, nil
}

func unquoteName(sqlToken string) (name string, quoted bool) {
	quote := sqlToken[:1]
	if quote != "`" && quote != `"` {
		return sqlToken, false
	}
	return escaped.ReplaceAllString(strings.ReplaceAll(sqlToken[1:len(sqlToken)-1], quote+quote, quote), "$1"), true
}
