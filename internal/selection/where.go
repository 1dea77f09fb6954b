package selection

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/form"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
)

// Where has a condition for each of some columns. It holds for a row if they all do.
type Where map[string]Condition

// Condition holds if each of its parts does. As in SQL, a NULL fails all but an In that lists it.
type Condition struct {
	In  Values  `yaml:"in"  json:"in,omitempty"`
	Not Values  `yaml:"not" json:"not,omitempty"`
	Gt  *string `yaml:"gt"  json:"gt,omitempty"`
	Gte *string `yaml:"gte" json:"gte,omitempty"`
	Lt  *string `yaml:"lt"  json:"lt,omitempty"`
	Lte *string `yaml:"lte" json:"lte,omitempty"`
}

// Values are spelled as in the configuration. nil is NULL.
type Values []*string

// HasRange tells whether the condition depends on the order of values.
func (c Condition) HasRange() bool { return c.Gt != nil || c.Gte != nil || c.Lt != nil || c.Lte != nil }

// Filter is a Where that is bound to one shape.
type Filter []test

type test struct {
	place    int
	typ      schema.Type
	form     form.Form
	takeNull bool
	// in and not have canonical texts. in is nil if the condition has no In.
	in, not map[string]bool
	bounds  []bound
}

// bound holds for a value whose comparison with it is from least to most.
type bound struct {
	ordered     []byte
	least, most int
}

// Bind fails, naming the fix, if the shape lacks a column or has one that cannot take its condition.
func (w Where) Bind(table *schema.Table) (filter Filter, _ error) {
	for _, name := range lists.Keys(w) {
		place := table.Find(name)
		if place < 0 {
			return nil, fmt.Errorf("where: table %s has no captured column %q: "+
				"correct the name, or put the column back", table.Name, name)
		}
		t, err := w[name].bind(table.Columns[place])
		if err != nil {
			return nil, fmt.Errorf("where: %w", err)
		}
		t.place = place
		filter = append(filter, t)
	}
	return filter, nil
}

func (c Condition) bind(column schema.Column) (t test, err error) {
	t = test{typ: column.Type, takeNull: slices.Contains(c.In, nil) && c.Not == nil && !c.HasRange()}
	t.form, _ = form.Of(column)
	if t.in, err = setOf(column, c.In); err != nil {
		return t, err
	}
	if t.not, err = setOf(column, c.Not); err != nil {
		return t, err
	}
	for _, limit := range []struct {
		spelling    *string
		least, most int
	}{{c.Gt, 1, 1}, {c.Gte, 0, 1}, {c.Lt, -1, -1}, {c.Lte, -1, 0}} {
		if limit.spelling == nil {
			continue
		}
		printed, err := parse(column, *limit.spelling)
		if err != nil {
			return t, err
		}
		if !t.form.Sorts() || column.Type.IsUserDefined() {
			return t, fmt.Errorf("column %q is of type %s, which takes no range here: list its values",
				column.Name, column.Type.Name)
		}
		ordered, _ := t.form.AppendOrdered(nil, printed)
		t.bounds = append(t.bounds, bound{ordered, limit.least, limit.most})
	}
	return t, nil
}

func setOf(column schema.Column, values Values) (map[string]bool, error) {
	if values == nil {
		return nil, nil
	}
	set := map[string]bool{}
	f, _ := form.Of(column)
	for _, value := range lists.Filter(values, func(value *string) bool { return value != nil }) {
		printed, err := parse(column, *value)
		if err != nil {
			return nil, err
		}
		set[string(f.Canonical(printed))] = true
	}
	return set, nil
}

// parse takes only the spellings that need no server, so that every process reads a condition alike.
func parse(column schema.Column, spelling string) ([]byte, error) {
	f, err := form.Of(column)
	if err != nil {
		return nil, fmt.Errorf("%w: test it only for null", err)
	}
	printed, known := f.Parse(spelling)
	if !known {
		return nil, fmt.Errorf("column %q: %q is no plain value of type %s: "+
			"write a number, true, false or a time like 2030-01-31T10:00:00Z, as the type needs, or test only for null",
			column.Name, spelling, f)
	}
	if slices.Contains(column.Retired, printed) {
		return nil, fmt.Errorf("column %q no longer has the label %q: "+
			"correct the file and run `shardstream rebuild`, or give the label its name back", column.Name, spelling)
	}
	if column.Labels != nil && !slices.Contains(column.Labels, printed) {
		return nil, fmt.Errorf("column %q has no label %q; it has %q", column.Name, spelling, column.Labels)
	}
	return []byte(printed), nil
}

// Holds is false for the nil row.
func (f Filter) Holds(row schema.Row) bool {
	for i := range f {
		if row != nil && !f[i].holds(row[f[i].place]) {
			return false
		}
	}
	return row != nil
}

func (t *test) holds(value []byte) bool {
	if value == nil {
		return t.takeNull
	}
	printed := t.typ.Text(value)
	if t.in != nil || len(t.not) > 0 {
		canonical := t.form.Canonical(printed)
		if t.in != nil && !t.in[string(canonical)] || t.not[string(canonical)] {
			return false
		}
	}
	if len(t.bounds) == 0 {
		return true
	}
	ordered, _ := t.form.AppendOrdered(nil, printed)
	return !slices.ContainsFunc(t.bounds, func(b bound) bool {
		c := bytes.Compare(ordered, b.ordered)
		return c < b.least || c > b.most
	})
}
