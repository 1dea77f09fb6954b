package index

import (
	"iter"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/shardstream/shardstream/schema"
)

// This file reads the values inside a column: at a path in a JSON document, and the elements of an array.

// valueAt gives what Postgres's #>> does, or its #> if asJSON is set. It is nil if the document has nothing there.
func valueAt(document []byte, path []string, asJSON bool) []byte {
	at := gjson.ParseBytes(document)
	for _, step := range path {
		at = member(at, step)
	}
	if asJSON && at.Exists() {
		return []byte(at.Raw)
	}
	return textOf(at)
}

// member follows one step. Of a json object's equal names the last counts, and a negative place counts from the end.
func member(parent gjson.Result, step string) (found gjson.Result) {
	if parent.IsObject() {
		for name, value := range parent.ForEach {
			if name.Str == step {
				found = value
			}
		}
	} else if place, err := strconv.Atoi(step); err == nil && parent.IsArray() {
		elements := parent.Array()
		if place < 0 {
			place += len(elements)
		}
		if place >= 0 && place < len(elements) {
			found = elements[place]
		}
	}
	return found
}

// textOf is nil for JSON's null.
func textOf(value gjson.Result) []byte {
	switch value.Type {
	case gjson.Null:
		return nil
	case gjson.String:
		// A json column can hold the escape of a NUL, which no store and no caller can.
		return append([]byte{}, strings.ReplaceAll(value.Str, "\x00", "\uFFFD")...)
	}
	return []byte(value.Raw)
}

// elementsOf yields the text of an array's elements that are not NULL. Each is valid until the next.
// A JSON value that is no array counts as its own only element.
func elementsOf(t schema.Type, array []byte) iter.Seq[[]byte] {
	if t.Array {
		return schema.TextElements(array)
	}
	return func(yield func([]byte) bool) {
		for _, element := range gjson.ParseBytes(array).Array() {
			if text := textOf(element); text != nil && !yield(text) {
				return
			}
		}
	}
}
