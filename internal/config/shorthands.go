package config

import (
	"reflect"

	"go.yaml.in/yaml/v4"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/selection"
)

// writeOut gives the long form of a value that the file may abbreviate, or nil for any other.
// The value's variables have been expanded.
func (d *document) writeOut(n *yaml.Node, t reflect.Type, at path) *yaml.Node {
	isScalar := n.Kind == yaml.ScalarNode && !isNull(n)
	switch {
	case t == reflect.TypeFor[KeyColumn]() && isScalar:
		return mapping(scalar("!!str", "column"), scalar("!!str", n.Value))
	case t == reflect.TypeFor[Token]() && isScalar:
		rights := lists.Map(allRights, func(right string) *yaml.Node { return scalar("!!str", right) })
		return mapping(scalar("!!str", "token"), scalar("!!str", n.Value),
			scalar("!!str", "allow"), sequence(rights...))
	case t == reflect.TypeFor[selection.Condition]() && n.Kind != yaml.MappingNode:
		return mapping(scalar("!!str", "in"), d.prepareValues(n, at))
	case t == reflect.TypeFor[selection.Values]():
		return d.prepareValues(n, at)
	}
	return nil
}

// prepareValues takes one value for a list of it, and allows null.
func (d *document) prepareValues(n *yaml.Node, at path) *yaml.Node {
	switch {
	case isNull(n):
		return sequence(scalar("!!null", ""))
	case n.Kind == yaml.ScalarNode:
		return sequence(scalar("!!str", n.Value))
	case n.Kind != yaml.SequenceNode || len(n.Content) == 0:
		d.add(at, "must be a value, null, or a list of some")
		return sequence()
	}
	return sequence(lists.Map(n.Content, func(item *yaml.Node) *yaml.Node {
		if isNull(followAlias(item)) {
			return scalar("!!null", "")
		}
		return d.prepare(item, reflect.TypeFor[string](), at)
	})...)
}

func mapping(content ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.MappingNode, Content: content}
}

func sequence(items ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.SequenceNode, Content: items}
}
