package fence

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// keyType is how a shard's tables print their shard key. The placement goes by that text, so a key that an application
// spells otherwise, such as 07 for 7, has to be converted first. The zero value leaves a key as it is.
type keyType struct {
	Name string `json:"name,omitempty"`
	// Size is the scale of a decimal, or the length of a character.
	Size int `json:"size,omitempty"`
}

// printSQL is an SQL expression for the column's text of the value that key spells. It fails if that is no such value.
func (t keyType) printSQL() string {
	switch t.Name {
	case "integer":
		return "trim_scale(key::numeric)::text::bigint::text"
	case "numeric":
		// Such a column keeps the scale that it was given, which for a whole number is taken to be none.
		return "CASE key::numeric WHEN trunc(key::numeric) THEN trunc(key::numeric) ELSE key::numeric END::text"
	case "decimal":
		return fmt.Sprintf("round(key::numeric, %d)::text", t.Size)
	case "character":
		return fmt.Sprintf("format('%%-%ds', rtrim(key))", t.Size)
	case "uuid":
		return "key::uuid::text"
	}
	return "key"
}

func keyTypeOf(t schema.Type) keyType {
	const lengthHeader = 4
	switch _, scale, limited := t.Numeric(); {
	case limited && scale > 0:
		return keyType{"decimal", scale}
	case t.Name == "int2", t.Name == "int4", t.Name == "int8":
		return keyType{Name: "integer"}
	case t.Name == "bpchar" && t.Modifier > lengthHeader:
		return keyType{"character", int(t.Modifier - lengthHeader)}
	case t.Name == "numeric", t.Name == "uuid":
		return keyType{Name: t.Name}
	}
	return keyType{}
}

// commonKeyType is the type on which the tables agree. If they do not, 07 may be a key of its own in one of them.
func commonKeyType(shapes []*source.Shape) keyType {
	found := map[keyType]bool{}
	for _, shape := range shapes {
		if shape.Kind == schema.PerSchema {
			return keyType{}
		}
		if CanCover(shape) {
			found[keyTypeOf(shape.Column(shape.ShardKey).Type)] = true
		}
	}
	if found[keyType{Name: "numeric"}] {
		delete(found, keyType{Name: "integer"})
	}
	for only := range found {
		if len(found) == 1 {
			return only
		}
	}
	return keyType{}
}

// HasStableText tells whether a shard key prints the same under any session's settings, which the fence relies on.
func HasStableText(key *source.Column) bool {
	stable := []string{"int2", "int4", "int8", "numeric", "uuid", "text", "varchar", "bpchar"}
	return !key.Type.Array &&
		(slices.Contains(stable, key.Type.Name) || len(key.Labels) > 0 || strings.HasSuffix(key.Type.Name, ".citext"))
}
