package config

import (
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// decode fills target from n by the yaml tags. The library's decoder would stop at the first
// fault, quote the source in it and read 010 as eight.
func decode(n *node, target reflect.Value, at path, r *report) {
	if r.full() {
		return
	}
	switch target.Kind() {
	case reflect.Pointer:
		if target.IsNil() {
			target.Set(reflect.New(target.Type().Elem()))
		}
		decode(n, target.Elem(), at, r)
	case reflect.Struct:
		decodeStruct(n, target, at, r)
	case reflect.Map:
		if !n.is(mapNode) && !n.is(nullNode) {
			r.add(at, `must be a mapping; write "name: value" for each entry`)
		}
		target.Set(reflect.MakeMap(target.Type()))
		for _, e := range n.entries {
			value := reflect.New(target.Type().Elem()).Elem()
			decode(e.value, value, at.key(e.key), r)
			target.SetMapIndex(reflect.ValueOf(e.key), value)
		}
	case reflect.Slice:
		if !n.is(listNode) && !n.is(nullNode) {
			r.add(at, "must be a list; write it like [a, b]")
		}
		for i, item := range n.items {
			target.Set(reflect.Append(target, reflect.Zero(target.Type().Elem())))
			decode(item, target.Index(i), at.index(i), r)
		}
	case reflect.Interface:
		if value := untyped(n); value != nil {
			target.Set(reflect.ValueOf(value))
		}
	default:
		if problem := decodeScalar(n, target); problem != "" {
			r.add(at, "%s", problem)
		}
	}
}

func decodeStruct(n *node, target reflect.Value, at path, r *report) {
	var keys []string
	fields := map[string]reflect.Value{}
	for field, value := range target.Fields() {
		if key, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); key != "" && key != "-" {
			keys, fields[key] = append(keys, key), value
		}
	}
	if !n.is(mapNode) && !n.is(nullNode) {
		r.add(at, "must be a mapping; write it like {%s: ...}", keys[0])
	}
	for _, e := range n.entries {
		if field, ok := fields[e.key]; ok {
			decode(e.value, field, at.key(e.key), r)
		} else if !r.full() {
			r.add(at.key(e.key), "unknown key; %s", suggest(e.key, keys))
		}
	}
}

func decodeScalar(n *node, target reflect.Value) (problem string) {
	switch {
	case n.is(nullNode):
		return "has no value; give one or remove it, and if it is null, ~ or starts with # or &, " + quoteFix
	case !n.is(scalarNode):
		return "must be a single value; if it contains brackets or a colon, " + quoteFix
	case target.Type() == reflect.TypeFor[time.Duration]():
		duration, ok := parseDuration(n.text)
		if !ok {
			return "must be a duration above zero; write it like 500ms, 10s, 5m, 12h or 7d"
		}
		target.SetInt(int64(duration))
	case target.Kind() == reflect.Int:
		number, err := strconv.Atoi(n.text)
		if err != nil {
			return "must be a whole number; write digits only, like 12"
		}
		target.SetInt(int64(number))
	case target.Kind() == reflect.Bool:
		value, ok := parseBool(n.text)
		if !ok {
			return "must be a boolean; write true or false"
		}
		target.SetBool(value)
	default:
		target.SetString(n.text)
	}
	return ""
}

func parseBool(text string) (value, ok bool) {
	value = strings.EqualFold(text, "true")
	return value, value || strings.EqualFold(text, "false")
}

var leadingDays = regexp.MustCompile(`^([0-9.]+)d([0-9].*)?$`)

// parseDuration reads a positive Go duration that may start with days, as in 7d or 1d12h.
func parseDuration(text string) (time.Duration, bool) {
	var days time.Duration
	if match := leadingDays.FindStringSubmatch(text); match != nil {
		asHours, err := time.ParseDuration(match[1] + "h")
		if err != nil || asHours > math.MaxInt64/24 {
			return 0, false
		}
		days, text = 24*asHours, "0"+match[2]
	}
	rest, err := time.ParseDuration(text)
	return days + rest, err == nil && days+rest > 0
}

var jsonNumber = regexp.MustCompile(`^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?$`)

// untyped converts free-form settings to values that encoding/json can always write.
func untyped(n *node) any {
	switch n.kind {
	case nullNode:
		return nil
	case listNode:
		items := make([]any, len(n.items))
		for i, item := range n.items {
			items[i] = untyped(item)
		}
		return items
	case mapNode:
		entries := make(map[string]any, len(n.entries))
		for _, e := range n.entries {
			entries[e.key] = untyped(e.value)
		}
		return entries
	}
	if value, ok := parseBool(n.text); ok && !n.quoted {
		return value
	}
	if jsonNumber.MatchString(n.text) && !n.quoted {
		if integer, err := strconv.ParseInt(n.text, 10, 64); err == nil {
			return integer
		}
		if float, err := strconv.ParseFloat(n.text, 64); err == nil {
			return float
		}
	}
	return n.text
}
