// Package shardindex turns a unique index of a shard into the global index that enforces the same across shards.
// `init` offers those, and `check` compares the configured ones with them.
package shardindex

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/selection"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// Index is a shard's unique index, in the words of the configuration.
type Index struct {
	source.UniqueConstraint
	Part      config.IndexPart
	Normalize []string
	// Untranslated names what a global index cannot express. Part is then incomplete.
	Untranslated string
	// Stricter is set if the shard normalises only some of the columns, whereas a global index does so with all.
	Stricter bool
}

// Read lists the unique indexes that are on the whole of some relations.
func Read(ctx context.Context, shard *source.Shard, shapes []*source.Shape) ([]Index, error) {
	all, err := shard.UniqueConstraints(ctx, shapes)
	whole := lists.Filter(all, func(u source.UniqueConstraint) bool { return !u.Exclusion && !u.Partition })
	return lists.Map(whole, translate), err
}

func translate(u source.UniqueConstraint) Index {
	index := Index{UniqueConstraint: u, Part: config.IndexPart{Table: u.Table}}
	for i, sql := range u.Parts {
		key, normalize, known := keyColumnOf(parse(sql))
		if !known {
			index.Untranslated = "the expression " + sql
		}
		index.Stricter = index.Stricter || i > 0 && !slices.Equal(lists.Union(normalize), index.Normalize)
		index.Part.Columns, index.Normalize = append(index.Part.Columns, key), lists.Union(index.Normalize, normalize)
	}
	where := selection.Where{}
	if u.Predicate != "true" && !addConditions(where, parse(u.Predicate)) {
		index.Untranslated = "the predicate " + u.Predicate
	} else if len(where) > 0 {
		index.Part.Where = where
	}
	if index.Stricter && slices.Contains(index.Normalize, "digits") {
		index.Untranslated = "digits in only one of several columns"
	}
	return index
}

var normalizerOf = map[string]string{"lower": "lower", "upper": "lower", "btrim": "trim", "TRIM": "trim"}

func keyColumnOf(e expression) (key config.KeyColumn, normalize []string, known bool) {
	switch {
	case e.kind == column:
		return config.KeyColumn{Column: e.text}, nil, true
	case e.is(e.text, 1) && normalizerOf[e.text] != "":
		key, normalize, known = keyColumnOf(e.args[0])
		return key, append(normalize, normalizerOf[e.text]), known
	case e.is("regexp_replace", 4):
		rest, _ := literals(e.args[1:])
		key, normalize, known = keyColumnOf(e.args[0])
		return key, append(normalize, "digits"),
			known && (slices.Equal(rest, []string{`\D`, "", "g"}) || slices.Equal(rest, []string{"[^0-9]", "", "g"}))
	case e.is("->>", 2), e.is("#>>", 2):
		key, known = pathOf(e)
	}
	return key, nil, known && len(key.Path) > 0
}

func pathOf(e expression) (key config.KeyColumn, known bool) {
	if e.kind != call || len(e.args) != 2 || e.args[1].kind != literal {
		return config.KeyColumn{Column: e.text}, e.kind == column
	}
	key, known = pathOf(e.args[0])
	switch step := e.args[1].text; e.text {
	case "->", "->>":
		key.Path = append(key.Path, step)
	case "#>", "#>>":
		key.Path = append(key.Path, elements(step)...)
	default:
		known = false
	}
	return key, known
}

func elements(array string) (texts []string) {
	for text := range schema.TextElements([]byte(array)) {
		texts = append(texts, string(text))
	}
	return texts
}

func literals(all []expression) (texts []string, known bool) {
	return lists.Map(all, func(e expression) string { return e.text }),
		!slices.ContainsFunc(all, func(e expression) bool { return e.kind != literal })
}

// addConditions gives false unless the predicate is a conjunction of tests that a Where can hold.
func addConditions(where selection.Where, e expression) bool {
	if e.is("AND", 2) {
		return addConditions(where, e.args[0]) && addConditions(where, e.args[1])
	}
	if e.kind == column {
		e = expression{call, "IS TRUE", []expression{e}}
	}
	if e.kind != call || e.args[0].kind != column {
		return false
	}
	operator, values, known := testOf(e)
	c := where[e.args[0].text]
	bounds := map[string]**string{">": &c.Gt, ">=": &c.Gte, "<": &c.Lt, "<=": &c.Lte}
	switch {
	case !known:
		return false
	case operator == "=" && c.In == nil:
		c.In = values
	case operator == "<>":
		c.Not = append(c.Not, values...)
	case bounds[operator] != nil && *bounds[operator] == nil:
		*bounds[operator] = values[0]
	default:
		return false
	}
	where[e.args[0].text] = c
	return true
}

// testOf gives a test of a column as an operator with its values.
func testOf(e expression) (operator string, values selection.Values, known bool) {
	yes, no := new("true"), new("false")
	if len(e.args) == 1 {
		values, known = map[string]selection.Values{
			"IS NULL": {nil}, "IS NOT NULL": {nil}, "IS TRUE": {yes}, "IS FALSE": {no}, "NOT": {no},
			"IS NOT TRUE": {no, nil}, "IS NOT FALSE": {yes, nil},
		}[e.text]
		if e.text == "IS NOT NULL" {
			return "<>", values, known
		}
		return "=", values, known
	}
	var texts []string
	switch right := e.args[1]; {
	case len(e.args) > 2:
	case e.text == "=" && right.is("ANY", 1), e.text == "<>" && right.is("ALL", 1):
		if array := right.args[0]; array.kind == literal {
			texts, known = elements(array.text), true
		} else if array.is("ARRAY", -1) {
			texts, known = literals(array.args)
		}
	default:
		texts, known = literals(e.args[1:])
	}
	return e.text, lists.Map(texts, func(text string) *string { return &text }), known && len(texts) > 0
}

// Fits tells whether a global index could be made of it on a shape, and otherwise why not.
func (i Index) Fits(table *schema.Table) error {
	if i.Untranslated != "" {
		return fmt.Errorf("a global index cannot have %s", i.Untranslated)
	}
	_, err := i.Part.Where.Bind(table)
	return err
}
