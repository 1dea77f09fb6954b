package elastic

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// kind is a family of Postgres types with one mapping, so that a widening within it changes nothing.
type kind int

const (
	kindKeyword kind = iota
	kindText
	kindInteger
	kindFloat
	kindNumeric
	kindBoolean
	kindDate
	kindJSON
)

func kindOf(t schema.Type) kind {
	switch t.Name {
	case "int2", "int4", "int8":
		return kindInteger
	case "float4", "float8":
		return kindFloat
	case "numeric":
		return kindNumeric
	case "bool":
		return kindBoolean
	case "date", "timestamp", "timestamptz":
		return kindDate
	case "json", "jsonb":
		return kindJSON
	case "text", "varchar", "bpchar", "name", "xml":
		return kindText
	}
	if strings.Contains(t.Name, ".") { // citext, enums and other types outside pg_catalog
		return kindText
	}
	return kindKeyword
}

// maxKeyword is how many characters always fit in Lucene's longest term.
const maxKeyword = 8191

func defaultMapping(k kind, openSearch bool) object {
	keyword := object{"type": "keyword", "ignore_above": maxKeyword}
	switch k {
	case kindText:
		return object{"type": "text", "fields": object{"keyword": keyword}}
	case kindInteger:
		return object{"type": "long"}
	case kindFloat, kindNumeric:
		return object{"type": "double"}
	case kindBoolean:
		return object{"type": "boolean"}
	case kindDate:
		return object{"type": "date"}
	case kindJSON:
		if openSearch {
			return object{"type": "flat_object"}
		}
		return object{"type": "flattened", "depth_limit": maxJSONDepth + 1} // a wrapped value is one deeper
	}
	return keyword
}

// typeOf is empty for a mapping that only has parameters.
func typeOf(mapping any) string {
	m, _ := mapping.(object)
	name, _ := m["type"].(string)
	if name == "" && m["properties"] != nil {
		return "object"
	}
	return name
}

// mapping lays the user's mapping of a column over the default, or in its place if it has another type.
func (s *spec) mapping(column schema.Column, openSearch bool) object {
	mapping := defaultMapping(kindOf(column.Type), openSearch)
	user := s.property(column)
	if name := typeOf(user); name != "" && name != typeOf(mapping) {
		return user
	}
	subfields, _ := mapping["fields"].(object)
	maps.Copy(mapping, user)
	if more, ok := user["fields"].(object); ok && subfields != nil {
		maps.Copy(subfields, more)
		mapping["fields"] = subfields
	}
	return mapping
}

// ownMapping is that of ownField, in documents and dead letters alike, so that one query sweeps both.
func ownMapping() object {
	keyword := object{"type": "keyword"}
	return object{"dynamic": false, "properties": object{
		"shard": keyword, "key": keyword, "partition": object{"type": "integer"}, "version": object{"type": "long"},
		"misfits": keyword, "exact": object{"type": "object", "enabled": false},
	}}
}

// definition gives the settings and mappings of an index that holds the union of the shapes.
func (s *spec) definition(shapes []*schema.Table, openSearch bool) (object, error) {
	properties := object{}
	for _, table := range shapes {
		for _, i := range s.stored(table) {
			column := table.Columns[i]
			field, mapping := Field(column.Name), s.mapping(column, openSearch)
			if other := properties[field]; other != nil && typeOf(other) != typeOf(mapping) {
				return nil, fmt.Errorf("column %q needs a field of type %s on one shard and %s on another: finish the migration, or give it a type in mappings",
					column.Name, typeOf(other), typeOf(mapping))
			}
			properties[field] = mapping
		}
	}
	for name, mapping := range s.properties() {
		if properties[Field(name)] == nil && typeOf(mapping) != "" {
			properties[Field(name)] = mapping
		}
	}
	properties[ownField] = ownMapping()
	mappings := object{"dynamic": false}
	maps.Copy(mappings, s.Mappings)
	mappings["properties"] = properties
	return object{"settings": s.settings(), "mappings": mappings}, nil
}

// Follow adds the fields that the index lacks. It never removes one, since other shards may still have the column.
func (t *Target) Follow(ctx context.Context, view sink.View, table *schema.Table) error {
	s, err := parseSpec(view)
	if err != nil {
		return err
	}
	if err := s.checkReferences(table); err != nil {
		return sink.CannotFollow(fmt.Sprintf("search.tables.%s: %v, and run `shardstream rebuild search`",
			table.Name, err))
	}
	index := t.names.index(view)
	path := "/" + index + "/_mapping"
	var answer map[string]struct{ Mappings struct{ Properties object } }
	if err := t.client.call(ctx, request{method: http.MethodGet, path: path, explain: true}, &answer); err != nil {
		return err
	}
	const fix = "once every shard has the change, run `shardstream rebuild search`"
	present, added := answer[index].Mappings.Properties, object{}
	for _, i := range s.stored(table) {
		column := table.Columns[i]
		field, mapping := Field(column.Name), s.mapping(column, t.client.openSearch.Load())
		if present[field] == nil {
			added[field] = mapping
		} else if has, needs := typeOf(present[field]), typeOf(mapping); has != needs && has != "" {
			return sink.CannotFollow(fmt.Sprintf("column %q of table %s is now %s, which needs a search field of type %s and not %s: %s",
				column.Name, table.Name, column.Type.Name, needs, has, fix))
		}
	}
	if len(added) == 0 {
		return nil
	}
	err = t.client.call(ctx, request{method: http.MethodPut, path: path, body: object{"properties": added}, explain: true}, nil)
	if failedAs(err, "illegal_argument_exception", "mapper_parsing_exception") {
		return sink.CannotFollow(fmt.Sprintf("the search index cannot take the new columns of table %s: %v: %s", table.Name, err, fix))
	}
	return err
}
