package config

import (
	"errors"
	"slices"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

const (
	maxDepth = 64
	// maxExpandedBytes bounds the file as it would be with every alias written out.
	maxExpandedBytes = 4 * maxConfigBytes
	quoteFix         = "put the value in single quotes"
)

// parseTree reads one YAML document. No fault quotes the source, which may hold secrets.
func parseTree(text, dir string, r *report) *node {
	tokens := lexer.Tokenize(mask(text))
	if line := lineTooDeep(tokens); line > 0 {
		r.addLine(line, "values are nested more than %d deep; flatten them", maxDepth)
		return nil
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		line, cause := 1, "cannot be parsed"
		if syntax, ok := errors.AsType[yaml.Error](err); ok && syntax.GetToken() != nil {
			line, cause = syntax.GetToken().Position.Line, syntax.GetMessage()
		}
		r.addLine(line, "not valid YAML: %s; indent with spaces, close every bracket, and quote values that contain punctuation", cause)
		return nil
	}
	documents := slices.DeleteFunc(file.Docs, func(d *ast.DocumentNode) bool {
		return d.Body == nil || d.Body.Type() == ast.DirectiveType
	})
	if len(documents) == 0 {
		r.addLine(1, "the file is empty; write a starter with shardstream init")
		return nil
	}
	if len(documents) > 1 {
		r.addLine(lineOfSource(documents[1].Body), "a second YAML document starts here; keep one pipeline in a file")
		return nil
	}
	b := treeBuilder{report: r, dir: dir, anchors: map[string]anchor{}}
	return b.build(documents[0].Body, 1)
}

// lineTooDeep runs before the parser, whose memory grows with the square of the depth.
// Indentation costs as much in bytes, so only brackets and runs of "- " need counting.
func lineTooDeep(tokens token.Tokens) int {
	brackets, markers, line := 0, 0, 0
	for _, t := range tokens {
		if t.Position.Line != line {
			line, markers = t.Position.Line, 0
		}
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets = max(brackets-1, 0)
		case token.SequenceEntryType, token.MappingKeyType:
			markers++
		}
		if brackets+markers > maxDepth {
			return line
		}
	}
	return 0
}

func lineOfSource(source ast.Node) int {
	if t := source.GetToken(); t != nil {
		return t.Position.Line
	}
	return 1
}

type treeBuilder struct {
	*report
	dir           string
	anchors       map[string]anchor
	expandedBytes int
	deepest       int
}

// anchor records what each alias of it adds to the limits.
type anchor struct {
	value         *node
	bytes, height int
}

func (b *treeBuilder) build(source ast.Node, depth int) *node {
	n := &node{line: lineOfSource(source)}
	if !b.grow(n.line, 1, depth) {
		return n
	}
	switch source := source.(type) {
	case *ast.NullNode:
	case *ast.AnchorNode:
		bytesBefore, deepestBefore := b.expandedBytes, b.deepest
		b.deepest = depth
		n = b.build(source.Value, depth)
		b.anchors[source.Name.GetToken().Value] = anchor{n, b.expandedBytes - bytesBefore, b.deepest - depth}
		b.deepest = max(b.deepest, deepestBefore)
	case *ast.AliasNode:
		if target, ok := b.anchors[source.Value.GetToken().Value]; !ok {
			b.addLine(n.line, "a value that starts with * is an alias, and no anchor above has its name; %s", quoteFix)
		} else if b.grow(n.line, target.bytes, depth+target.height) {
			return target.value
		}
	case *ast.TagNode:
		b.addLine(n.line, "a value that starts with ! is a YAML tag, which has no meaning here; remove the tag or %s", quoteFix)
	case *ast.SequenceNode:
		n.kind = listNode
		for _, item := range source.Values {
			n.items = append(n.items, b.build(item, depth+1))
		}
	case *ast.MappingNode:
		b.buildMapping(n, source.Values, depth)
	case *ast.MappingValueNode:
		b.buildMapping(n, []*ast.MappingValueNode{source}, depth)
	case *ast.LiteralNode:
		b.buildScalar(n, source.Value.Value, true)
	default:
		t := source.GetToken()
		b.buildScalar(n, t.Value, t.Type == token.SingleQuoteType || t.Type == token.DoubleQuoteType)
	}
	return n
}

// grow counts a value against the limits and says whether it fits.
func (b *treeBuilder) grow(line, bytes, depth int) bool {
	if b.expandedBytes > maxExpandedBytes || b.full() {
		return false
	}
	b.expandedBytes += bytes
	b.deepest = max(b.deepest, depth)
	switch {
	case b.expandedBytes > maxExpandedBytes:
		b.addLine(line, "aliases and variables expand the file past %d MiB; use fewer", maxExpandedBytes>>20)
	case depth > maxDepth:
		b.addLine(line, "values are nested more than %d deep; flatten them", maxDepth)
	default:
		return true
	}
	return false
}

func (b *treeBuilder) buildScalar(n *node, masked string, quoted bool) {
	text, err := expandVariables(unmask(masked), b.dir, maxExpandedBytes)
	if err != nil {
		b.addLine(n.line, "%v", err)
	}
	n.kind, n.text, n.quoted = scalarNode, text, quoted
	b.grow(n.line, len(text), 0)
}

func (b *treeBuilder) buildMapping(n *node, pairs []*ast.MappingValueNode, depth int) {
	n.kind = mapNode
	lines := map[string]int{}
	var merged []entry
	for _, pair := range pairs {
		line, key := lineOfSource(pair.Key), unmask(pair.Key.GetToken().Value)
		switch pair.Key.(type) {
		case *ast.MergeKeyNode:
			merged = append(merged, b.mergedEntries(b.build(pair.Value, depth), line)...)
			continue
		case *ast.AliasNode, *ast.AnchorNode, *ast.TagNode, *ast.MappingKeyNode, *ast.LiteralNode:
			b.addLine(line, "a key must be plain text; put it in single quotes")
			continue
		}
		if pair.Start.Type != token.MappingValueType {
			// This is often the tail of a password or URL that a comma has cut, so it is not shown.
			b.addLine(line, `an entry in { } is not "key: value"; put a space after the colon, or if a value contains a comma, %s`, quoteFix)
		} else if first, ok := lines[key]; ok {
			b.addLine(line, "key %q is already set on line %d; remove one of them", key, first)
		} else if b.grow(line, len(key), 0) {
			lines[key] = line
			n.entries = append(n.entries, entry{key, line, b.build(pair.Value, depth+1)})
		}
	}
	for _, e := range merged {
		if _, overridden := lines[e.key]; !overridden {
			lines[e.key] = e.line
			n.entries = append(n.entries, e)
		}
	}
}

func (b *treeBuilder) mergedEntries(value *node, line int) (entries []entry) {
	sources := []*node{value}
	if value.is(listNode) {
		sources = value.items
	}
	for _, source := range sources {
		if !source.is(mapNode) && !b.failed() {
			b.addLine(line, "<< merges only mappings; give it the alias of one")
		}
		entries = append(entries, source.entries...)
	}
	return entries
}
