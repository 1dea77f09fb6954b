package config

import (
	"slices"
	"strconv"
)

type nodeKind int

const (
	nullNode nodeKind = iota
	scalarNode
	listNode
	mapNode
)

// node is a YAML value with aliases and the environment resolved. A scalar keeps its text,
// so that 007, 1e3 and a password of digits mean what was typed.
type node struct {
	kind    nodeKind
	line    int
	text    string
	quoted  bool
	items   []*node
	entries []entry
}

type entry struct {
	key   string
	line  int
	value *node
}

func (n *node) is(kind nodeKind) bool { return n != nil && n.kind == kind }

func (n *node) find(key string) int {
	if n == nil {
		return -1
	}
	return slices.IndexFunc(n.entries, func(e entry) bool { return e.key == key })
}

// get returns a key's value, or nil if n is nil or lacks the key.
func (n *node) get(key string) *node {
	if i := n.find(key); i >= 0 {
		return n.entries[i].value
	}
	return nil
}

// set replaces the value of a key that n has, or removes the key if value is nil.
func (n *node) set(key string, value *node) {
	if i := n.find(key); value == nil {
		n.entries = slices.Delete(n.entries, i, i+1)
	} else {
		n.entries[i].value = value
	}
}

// lineOf returns the line of the value at a path, or of its nearest parent in the file.
func (n *node) lineOf(at path) int {
	line := n.line
	for _, step := range at {
		if i := n.find(step); i >= 0 {
			line, n = n.entries[i].line, n.entries[i].value
		} else if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(n.items) {
			line, n = n.items[i].line, n.items[i]
		} else {
			break
		}
	}
	return line
}
