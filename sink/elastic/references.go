package elastic

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/schema"
)

// references lists the fields that a parameter, such as copy_to, names anywhere in a mapping.
func references(mapping object, parameter string) (fields []string) {
	for key, value := range mapping {
		if inner, ok := value.(object); ok {
			fields = append(fields, references(inner, parameter)...)
		} else if key == parameter {
			fields = append(fields, texts(value)...)
		}
	}
	return fields
}

// texts reads a value that is a string or a list of them.
func texts(value any) (all []string) {
	switch value := value.(type) {
	case string:
		return []string{value}
	case []any:
		for _, element := range value {
			all = append(all, texts(element)...)
		}
	}
	return all
}

// checkReferences refuses an alias or a copy_to that leads to the old field of a renamed column.
// Queries of that field would miss the column's values.
func (s *spec) checkReferences(table *schema.Table) error {
	for _, reference := range slices.Concat(references(s.Mappings, "path"), references(s.Mappings, "copy_to")) {
		field, _, _ := strings.Cut(reference, ".")
		for _, column := range table.Columns {
			if slices.ContainsFunc(column.Former, func(name string) bool { return fieldName(name) == field }) {
				return fmt.Errorf("a path or copy_to in mappings names %q, and that column is now %q: "+
					"write the new name", field, column.Name)
			}
		}
	}
	return nil
}
