package elastic

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/schema"
)

// A flat field (flattened or flat_object) indexes each leaf of a JSON value as one term, which includes its path. These
// limits keep such a term under Lucene's maximum of 32,766 bytes.
const (
	maxJSONDepth = 32
	maxJSONKey   = 512
	maxJSONLeaf  = 8191
)

// jsonEncoder embeds a json or jsonb value in the document. It enforces the limits above only for a flat field. For any
// other, the user's mapping decides what fits.
func jsonEncoder(t schema.Type, flat bool) encodeValue {
	// Only jsonb can be copied as it is. A json value may have line breaks, which would end a line of the bulk request,
	// and repeated keys, which the servers refuse.
	canonical := t.Name == "jsonb"
	return func(dst, value []byte) ([]byte, rules) {
		text := t.Text(value)
		if canonical && (!flat || bytes.HasPrefix(text, []byte("{")) && withinLimits(text)) {
			return append(dst, text...), 0
		}
		var tree any
		d := json.NewDecoder(bytes.NewReader(text))
		d.UseNumber()
		if d.Decode(&tree) != nil { // nested more than 10,000 deep
			return append(dst, "null"...), nulled
		}
		var applied rules
		if flat {
			tree = prune(tree, 0, &applied)
			if !onlyObjects(tree) {
				tree, applied = object{"value": tree}, applied|wrapped
			}
		}
		return append(dst, mustJSON(tree)...), applied
	}
}

// withinLimits is true only if prune would change nothing. It scans the text, so that few values need decoding.
func withinLimits(text []byte) bool {
	depth, digits := 0, 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			end := i + stringLength(text[i:])
			limit := maxJSONLeaf
			if end < len(text) && text[end] == ':' {
				limit = maxJSONKey
			}
			if end-i-2 > limit {
				return false
			}
			i = end - 1
		case '{', '[':
			depth++
			if depth > maxJSONDepth {
				return false
			}
		case '}', ']':
			depth--
		case ',', ':':
			digits = 0
		default:
			digits++
			if digits > maxNumberLength {
				return false
			}
		}
	}
	return true
}

// stringLength measures the JSON string at the start of text, or all of text if it does not end.
func stringLength(text []byte) int { return cmp.Or(schema.StringLength(text), len(text)) }

// prune drops keys that are too long, and puts null in place of what is too long or too deep.
func prune(node any, depth int, applied *rules) any {
	if !fits(node, depth) {
		*applied |= pruned
		return nil
	}
	switch node := node.(type) {
	case []any:
		for i, child := range node {
			node[i] = prune(child, depth+1, applied)
		}
	case object:
		for key, child := range node {
			if len(key) > maxJSONKey || strings.ContainsRune(key, 0) {
				delete(node, key)
				*applied |= pruned
			} else {
				node[key] = prune(child, depth+1, applied)
			}
		}
	}
	return node
}

// fits looks at the node itself, and not at its children.
func fits(node any, depth int) bool {
	switch node := node.(type) {
	case string:
		return len(node) <= maxJSONLeaf
	case json.Number:
		return len(node) <= maxNumberLength
	case []any, object:
		return depth < maxJSONDepth
	}
	return true
}

// onlyObjects tells whether a flat field takes the value: an object, or an array of them.
func onlyObjects(tree any) bool {
	notObject := func(node any) bool {
		_, is := node.(object)
		return !is
	}
	if list, is := tree.([]any); is {
		return !slices.ContainsFunc(list, notObject)
	}
	return !notObject(tree)
}
