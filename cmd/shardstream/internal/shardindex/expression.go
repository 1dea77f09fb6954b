package shardindex

import (
	"regexp"
	"slices"
	"strings"
)

// expression is a part of what Postgres prints for an index's column or predicate.
type expression struct {
	kind kind
	// text is a column's name, a literal's value, or the name of an operator or a function.
	text string
	args []expression
}

type kind int

const (
	unknown kind = iota
	column
	literal
	// call is also an operator, AND, NOT, a test such as IS NULL, ANY, ALL and ARRAY.
	call
)

func (e expression) is(name string, args int) bool {
	return e.kind == call && e.text == name && (args < 0 || len(e.args) == args)
}

const (
	identifier = `(?:"(?:[^"]|"")*"|[\pL_][\pL\pN_$]*)`
	modifier   = `(?:\([0-9,]+\))?`
	// maxDepth is far above the nesting of any predicate that an index could take.
	maxDepth = 50
)

var (
	token = regexp.MustCompile(`'(?:[^']|'')*'|` +
		`::` + identifier + `(?:\.` + identifier + `)?(?: varying| precision)?` + modifier +
		`(?: with(?:out)? time zone)?(?:\[\])?|` +
		`IS (?:NOT )?(?:NULL|TRUE|FALSE|DISTINCT FROM)\b|BOTH FROM\b|OPERATOR\(` + identifier + `\.[^)]+\)|` +
		identifier + `|[0-9.]+|[-<>=#]+|\S`)
	name        = regexp.MustCompile(`^` + identifier + `$`)
	qualifiedOp = regexp.MustCompile(`^OPERATOR\(.*\.(.+)\)$`)
	// textCasts leave a column's comparisons as they are.
	textCasts = []string{"::text", "::text[]", "::character varying", "::bpchar"}
)

// parser relies on the parentheses that Postgres prints, and so needs no precedence.
type parser struct {
	tokens []string
	depth  int
}

// parse gives an expression of the kind unknown for what it cannot read.
func parse(sql string) expression {
	p := &parser{tokens: token.FindAllString(sql, -1)}
	if e := p.expression(); len(p.tokens) == 0 {
		return e
	}
	return expression{}
}

func (p *parser) peek() string {
	if len(p.tokens) == 0 {
		return ""
	}
	return p.tokens[0]
}

func (p *parser) next() string {
	next := p.peek()
	p.tokens = p.tokens[min(1, len(p.tokens)):]
	return next
}

func (p *parser) take(wanted string) bool { return p.peek() == wanted && p.next() != "" }

func (p *parser) expression() expression {
	e := p.operand()
	for !slices.Contains([]string{"", ")", "]", ","}, p.peek()) {
		operator := qualifiedOp.ReplaceAllString(p.next(), "$1")
		e = expression{call, operator, []expression{e}}
		if !strings.HasPrefix(operator, "IS ") || strings.HasSuffix(operator, " FROM") {
			e.args = append(e.args, p.operand())
		}
	}
	return e
}

func (p *parser) operand() expression {
	p.depth++
	defer func() { p.depth-- }()
	if p.depth > maxDepth {
		return expression{}
	}
	e := p.uncast()
	for strings.HasPrefix(p.peek(), "::") {
		if cast := p.next(); e.kind != literal && !slices.Contains(textCasts, cast) {
			e = expression{}
		}
	}
	return e
}

func (p *parser) uncast() expression {
	switch next := p.next(); {
	case next == "(":
		if inner := p.list(")"); len(inner) == 1 {
			return inner[0]
		}
	case next == "NOT":
		return expression{call, next, []expression{p.operand()}}
	case next == "ARRAY" && p.take("["):
		return expression{call, next, p.list("]")}
	case len(next) > 1 && next[0] == '\'':
		return expression{kind: literal, text: strings.ReplaceAll(next[1:len(next)-1], "''", "'")}
	case next == "true", next == "false", next != "" && strings.Trim(next, "0123456789.") == "":
		return expression{kind: literal, text: next}
	case !name.MatchString(next):
	case p.take("("):
		p.take("BOTH FROM")
		return expression{call, next, p.list(")")}
	case next[0] == '"':
		return expression{kind: column, text: strings.ReplaceAll(next[1:len(next)-1], `""`, `"`)}
	case next == strings.ToLower(next): // a keyword is in capitals
		return expression{kind: column, text: next}
	}
	return expression{}
}

// list reads expressions between commas, and the token that ends them.
func (p *parser) list(end string) []expression {
	items := []expression{p.expression()}
	for p.take(",") {
		items = append(items, p.expression())
	}
	if !p.take(end) {
		return []expression{{}}
	}
	return items
}
