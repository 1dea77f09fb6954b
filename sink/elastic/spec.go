package elastic

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// spec is what the user configured for a table when its view was made.
type spec struct {
	Columns  []string `json:"columns,omitempty"`
	Mappings object   `json:"mappings,omitempty"`
	// Settings has dotted keys that start with "index.".
	Settings object `json:"settings,omitempty"`
}

func parseSpec(view sink.View) (*spec, error) {
	s := &spec{}
	if len(view.Spec) == 0 {
		return s, nil
	}
	d := json.NewDecoder(bytes.NewReader(view.Spec))
	d.UseNumber()
	d.DisallowUnknownFields()
	if err := d.Decode(s); err != nil {
		return nil, fmt.Errorf("the search index of table %s was defined by a newer release: upgrade shardstream: %w",
			view.Table, err)
	}
	return s, nil
}

// project chooses the columns that documents hold.
func (s *spec) project(table *schema.Table) *schema.Projection {
	projection, _ := table.Project(s.Columns, nil)
	return projection
}

// properties gives the user's mappings, by column name.
func (s *spec) properties() object {
	properties, _ := s.Mappings["properties"].(object)
	return properties
}

// property is the user's mapping of a column, under its present name or a former one.
func (s *spec) property(column schema.Column) object {
	for _, name := range column.Names() {
		if mapping, ok := s.properties()[name].(object); ok {
			return mapping
		}
	}
	return nil
}

// flatSettings converts settings to dotted keys that start with "index.". The server also accepts nested objects and
// keys without that prefix, so one setting has several spellings. prefix is empty at the top level.
func flatSettings(prefix string, settings object) object {
	flat := object{}
	for key, value := range settings {
		if group, ok := value.(object); ok {
			maps.Copy(flat, flatSettings(prefix+key+".", group))
		} else {
			flat["index."+strings.TrimPrefix(prefix+key, "index.")] = value
		}
	}
	return flat
}
