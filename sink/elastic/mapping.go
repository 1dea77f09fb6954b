package elastic

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// fieldTypes gives the default field type of the Postgres types that are not keywords. A family of types shares one,
// so that widening a column within its family changes no mapping.
var fieldTypes = map[string]string{
	"int2": "long", "int4": "long", "int8": "long",
	"float4": "double", "float8": "double", "numeric": "double",
	"bool": "boolean",
	"date": "date", "timestamp": "date", "timestamptz": "date",
	"json": "flattened", "jsonb": "flattened",
	"text": "text", "varchar": "text", "bpchar": "text", "name": "text", "xml": "text",
}

// defaultFieldType uses Elasticsearch's names.
func defaultFieldType(t schema.Type) string {
	if strings.Contains(t.Name, ".") { // citext, enums and other types outside pg_catalog
		return "text"
	}
	return cmp.Or(fieldTypes[t.Name], "keyword")
}

// maxKeyword is the most characters that always fit in a Lucene term, at four bytes each.
const maxKeyword = 8191

func defaultMapping(fieldType string, openSearch bool) object {
	keyword := object{"type": "keyword", "ignore_above": maxKeyword}
	switch {
	case fieldType == "keyword":
		return keyword
	case fieldType == "text":
		return object{"type": "text", "fields": object{"keyword": keyword}}
	case fieldType == "flattened" && openSearch:
		return object{"type": "flat_object"}
	case fieldType == "flattened":
		return object{"type": "flattened", "depth_limit": maxJSONDepth + 1} // a wrapped value is one deeper
	}
	return object{"type": fieldType}
}

// typeOf gives a mapping's field type. It is empty for a mapping that only sets parameters.
func typeOf(mapping any) string {
	m, _ := mapping.(object)
	name, _ := m["type"].(string)
	if name == "" && m["properties"] != nil {
		return "object"
	}
	return name
}

// mapping gives a column's mapping: the default with the user's parameters added, or the user's alone if that has
// another type.
func (s *spec) mapping(column schema.Column, openSearch bool) object {
	mapping := defaultMapping(defaultFieldType(column.Type), openSearch)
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

// metadataMapping is the mapping of metadataField. Documents and dead letters share it, so one query can sweep either.
func metadataMapping() object {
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
		for _, i := range s.project(table).Columns {
			column := table.Columns[i]
			field, mapping := fieldName(column.Name), s.mapping(column, openSearch)
			if other := properties[field]; other != nil && typeOf(other) != typeOf(mapping) {
				return nil, fmt.Errorf("column %q needs a field of type %s on one shard and %s on another: "+
					"finish the migration, or give it a type in mappings",
					column.Name, typeOf(other), typeOf(mapping))
			}
			properties[field] = mapping
		}
	}
	for name, mapping := range s.properties() {
		if properties[fieldName(name)] == nil && typeOf(mapping) != "" {
			properties[fieldName(name)] = mapping
		}
	}
	properties[metadataField] = metadataMapping()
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
	if err := t.client.manage(ctx, http.MethodGet, path, nil, &answer); err != nil {
		return err
	}
	const fix = "once every shard has the change, run `shardstream rebuild search`"
	present, added := answer[index].Mappings.Properties, object{}
	for _, i := range s.project(table).Columns {
		column := table.Columns[i]
		field, mapping := fieldName(column.Name), s.mapping(column, t.client.openSearch.Load())
		if present[field] == nil {
			added[field] = mapping
		} else if has, needs := typeOf(present[field]), typeOf(mapping); has != needs && has != "" {
			return sink.CannotFollow(
				fmt.Sprintf("column %q of table %s is now %s, which needs a search field of type %s and not %s: %s",
					column.Name, table.Name, column.Type.Name, needs, has, fix))
		}
	}
	if len(added) == 0 {
		return nil
	}
	err = t.client.manage(ctx, http.MethodPut, path, object{"properties": added}, nil)
	if failedAs(err, "illegal_argument_exception", "mapper_parsing_exception") {
		return sink.CannotFollow(fmt.Sprintf("the search index cannot take the new columns of table %s: %v: %s",
			table.Name, err, fix))
	}
	return err
}
