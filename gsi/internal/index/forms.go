package index

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/form"
	"github.com/shardstream/shardstream/schema"
)

// Forms says how an index compares the values of its key, and sorts by those of its order. It follows from the columns'
// types, and each generation records its own.
type Forms struct {
	Key   []form.Form `json:"key"`
	Order []form.Form `json:"order,omitempty"`
}

func parseForms(recorded string) (forms Forms, err error) {
	if recorded != "" {
		err = json.Unmarshal([]byte(recorded), &forms)
	}
	if slices.ContainsFunc(slices.Concat(forms.Key, forms.Order), func(f form.Form) bool { return !f.Known() }) {
		err = errors.New("it was defined by a newer release: upgrade shardstream")
	}
	return forms, err
}

// Encode gives the text for sink.View.Form.
func (f Forms) Encode() string {
	data, _ := json.Marshal(f) // strings cannot fail
	return string(data)
}

// KeepText tells whether an index stores the same under these forms as under none.
func (f Forms) KeepText() bool {
	return len(f.Order) == 0 && !slices.ContainsFunc(f.Key, func(key form.Form) bool { return !key.KeepsPrinted() })
}

// OfKey gives the form of a key's nth value.
func (f Forms) OfKey(n int) form.Form {
	if f.Key == nil {
		return form.Text
	}
	return f.Key[n]
}

// fit tells whether a shape's forms are those of a generation. A shape from the stream has no labels.
func (f Forms) fit(generation Forms) bool {
	sameType := func(a, b form.Form) bool { return a.Name == b.Name && a.Array == b.Array }
	return generation.Key == nil ||
		slices.EqualFunc(f.Key, generation.Key, sameType) && slices.EqualFunc(f.Order, generation.Order, sameType)
}

// FormsOf gives the forms that a shape calls for. An error names its fix.
func (s Spec) FormsOf(table *schema.Table) (forms Forms, err error) {
	for _, name := range slices.Concat(s.KeyNames(), s.OrderBy) {
		if table.Find(name) < 0 {
			return forms, fmt.Errorf("table %s has no captured column %q: "+
				"correct the name, or add the column (generated columns are captured from Postgres 18)",
				table.Name, name)
		}
	}
	for _, key := range s.Columns {
		f, err := normalizersOf(s.Normalize).keyForm(key, table.Columns[table.Find(key.Column)])
		if err != nil {
			return forms, err
		}
		forms.Key = append(forms.Key, f)
	}
	for _, name := range s.OrderBy {
		column := table.Columns[table.Find(name)]
		f, _ := form.Of(column) // text sorts by code point, whatever its collation
		f.Labels = column.Labels
		if !f.Sorts() || f.Name == form.Text.Name && !holdsWords(column.Type) {
			return forms, fmt.Errorf("order_by: column %q is of type %s, by which an index cannot sort: "+
				"order by another column", name, typeName(column.Type))
		}
		forms.Order = append(forms.Order, f)
	}
	return forms, nil
}

// holdsWords is true of text, and of a type that could be an enum. Only a shard's catalogue tells which types are.
func holdsWords(t schema.Type) bool {
	return t.IsUserDefined() || slices.Contains([]string{"text", "varchar", "name"}, t.Name)
}

// RequireSortable refuses an order by a type of the user's other than an enum. It needs a shape from a catalogue.
func (s Spec) RequireSortable(table *schema.Table) error {
	for _, i := range table.Places(s.OrderBy) {
		if column := table.Columns[i]; column.Type.IsUserDefined() && column.Labels == nil {
			return fmt.Errorf("order_by: column %q is of type %s, whose order is not known: order by another column",
				column.Name, column.Type.Name)
		}
	}
	return nil
}

func typeName(t schema.Type) string { return form.Form{Name: t.Name, Array: t.Array}.String() }

// keyForm gives the form of one value of a key.
func (n normalizers) keyForm(key config.KeyColumn, column schema.Column) (form.Form, error) {
	f, unlike := form.Of(column)
	switch {
	case !key.IsWhole() && column.Type.IsJSON():
		return form.Text, nil
	case len(key.Path) > 0:
		return f, fmt.Errorf("column %q is of type %s, and a path needs json or jsonb: remove the path",
			column.Name, typeName(column.Type))
	case key.Each && !column.Type.Array:
		return f, fmt.Errorf("column %q is of type %s, and each needs an array, json or jsonb: remove each",
			column.Name, typeName(column.Type))
	case unlike != nil && column.Collation == "":
		return f, fmt.Errorf("%w, so an index cannot find what the shard does: index a text column instead", unlike)
	case unlike != nil && n == normalizers{}:
		return f, fmt.Errorf("%w, so an index cannot find what the shard does: "+
			"name the normalisers that stand for it, like normalize: [lower, nfc]", unlike)
	case key.Each:
		f = f.Element()
	}
	// Normalisers can leave nothing for the type to do. The index then stays as it is if the column becomes text.
	lowered := n.lower && f.FoldsCase() && f.Name != "citext-turkish"
	if n.digits || f.IsText() && (lowered || n.trim && f.Name == "bpchar") {
		return form.Text, nil
	}
	return f, nil
}
