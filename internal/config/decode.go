package config

import (
	"cmp"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v4"
)

const day = 24 * time.Hour

// decode has the YAML library fill c from the document, and tells whether there was no fault.
//
// The library is given a copy that prepare has checked against Config's types. Given the file itself it would quote
// values in its errors, name no key's path, read 010 as eight, and know neither variables nor durations in days.
func (d *document) decode(c *Config) bool {
	if d.failed() {
		return false
	}
	d.setLine(nil, d.root.Line)
	prepared := d.prepare(d.root, reflect.TypeFor[Config](), nil)
	if !d.failed() && prepared.Load(c, yaml.WithUniqueKeys(false)) != nil {
		d.add(nil, "cannot be decoded") // prepare should have refused it, and the library's error may quote a secret
	}
	return !d.failed()
}

// prepare copies a value for the library to decode into type t. In the copy, aliases, merges, variables and shorthands
// are written out, and each scalar has the tag that t needs. It reports what does not fit t, and may then return nil.
func (d *document) prepare(written *yaml.Node, t reflect.Type, at path) *yaml.Node {
	n := *followAlias(written)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if isTagged(&n) {
		d.addLine(n.Line, "a value that starts with ! is a YAML tag, which has no meaning here; remove the tag or %s",
			quoteFix)
		return nil
	}
	if d.full() || !d.expandVariables(&n) {
		return nil
	}
	if long := d.writeOut(&n, t, at); long != nil {
		return long
	}
	isScalar, freeForm := n.Kind == yaml.ScalarNode && !isNull(&n), t.Kind() == reflect.Interface
	switch key := strings.Join(at, "."); {
	case key == "kafka.brokers" && isScalar:
		return sequence(scalar("!!str", n.Value))
	case key == "kafka.tls" && n.Kind != yaml.MappingNode:
		return d.prepareTLSSwitch(n.Value, at)
	case key == "placement.directory" && isScalar && n.Value != "":
		d.directoryFile = n.Value
		return &yaml.Node{Kind: yaml.MappingNode}
	case t.Kind() == reflect.Struct || t.Kind() == reflect.Map || freeForm && n.Kind == yaml.MappingNode:
		return d.prepareMapping(&n, t, at)
	case t.Kind() == reflect.Slice || freeForm && n.Kind == yaml.SequenceNode:
		return d.prepareList(&n, t, at)
	case freeForm:
		return jsonScalar(&n)
	}
	prepared, problem := typedScalar(&n, t)
	if prepared == nil {
		d.add(at, "%s", problem)
	}
	return prepared
}

// prepareTLSSwitch reads tls: true as a mapping with no settings, and tls: false as no mapping.
func (d *document) prepareTLSSwitch(text string, at path) *yaml.Node {
	if !boolean.MatchString(text) {
		d.add(at, "must be true, false or a mapping like {ca_file: ca.pem}")
	}
	if strings.EqualFold(text, "true") {
		return &yaml.Node{Kind: yaml.MappingNode}
	}
	return scalar("!!null", "")
}

// prepareMapping takes null for an empty mapping, so that "ring:" selects a ring with the defaults.
func (d *document) prepareMapping(n *yaml.Node, t reflect.Type, at path) *yaml.Node {
	keys, types := fieldsOf(t)
	if n.Kind != yaml.MappingNode && !isNull(n) {
		if t.Kind() == reflect.Struct {
			d.add(at, "must be a mapping; write it like {%s: ...}", keys[0])
		} else {
			d.add(at, `must be a mapping; write "name: value" for each entry`)
		}
		return nil
	}
	prepared := &yaml.Node{Kind: yaml.MappingNode}
	for _, e := range d.entries(n) {
		at := at.key(e.key)
		if d.full() || !selects(d.keys, at) {
			continue
		}
		d.setLine(at, e.line)
		if t.Kind() == reflect.Struct && types[e.key] == nil {
			d.add(at, "unknown key; %s", suggest(e.key, keys))
			continue
		}
		value := d.prepare(e.value, cmp.Or(types[e.key], elementOf(t)), at)
		prepared.Content = append(prepared.Content, scalar("!!str", e.key), value)
	}
	return prepared
}

func (d *document) prepareList(n *yaml.Node, t reflect.Type, at path) *yaml.Node {
	if n.Kind != yaml.SequenceNode && !isNull(n) {
		d.add(at, "must be a list; write it like [a, b]")
		return nil
	}
	if len(n.Content) == 0 && t.Kind() == reflect.Slice {
		return scalar("!!null", "") // the fingerprint tells a nil slice from an empty one, and stored ones have nil
	}
	prepared := &yaml.Node{Kind: yaml.SequenceNode}
	for i, item := range n.Content {
		d.setLine(at.index(i), item.Line)
		prepared.Content = append(prepared.Content, d.prepare(item, elementOf(t), at.index(i)))
	}
	return prepared
}

// fieldsOf gives a struct's YAML keys in order, and their types. Other types have none.
func fieldsOf(t reflect.Type) (keys []string, types map[string]reflect.Type) {
	if t.Kind() != reflect.Struct {
		return nil, nil
	}
	types = map[string]reflect.Type{}
	for field := range t.Fields() {
		if key, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); key != "" && key != "-" {
			keys = append(keys, key)
			types[key] = field.Type
		}
	}
	return keys, types
}

// elementOf gives the type of a map's or a slice's elements. Within a free-form value, everything is free-form.
func elementOf(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Map || t.Kind() == reflect.Slice {
		return t.Elem()
	}
	return t
}

func scalar(tag, value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: tag, Value: value}
}

var (
	boolean     = regexp.MustCompile(`^(?i:true|false)$`)
	jsonNumber  = regexp.MustCompile(`^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?$`)
	leadingDays = regexp.MustCompile(`^([0-9.]+)d([0-9].*)?$`)
)

// typedScalar reads a scalar's text as type t, however it is quoted. So a password of digits keeps its leading zeros,
// and "${PARTITIONS}" is a number. It returns nil and the problem if the text does not fit.
func typedScalar(n *yaml.Node, t reflect.Type) (prepared *yaml.Node, problem string) {
	switch {
	case isNull(n):
		return nil, "has no value; give one or remove it, and if it is null, ~ or starts with # or &, " + quoteFix
	case n.Kind != yaml.ScalarNode:
		return nil, "must be a single value; if it contains brackets or a colon, " + quoteFix
	case t == reflect.TypeFor[time.Duration]():
		if duration, ok := parseDuration(n.Value); ok {
			return scalar("!!str", duration.String()), ""
		}
		return nil, "must be a duration above zero; write it like 500ms, 10s, 5m, 12h or 7d"
	case t == reflect.TypeFor[Bytes]():
		if size, err := humanize.ParseBytes(n.Value); err == nil && size >= humanize.MByte && size <= humanize.EByte {
			return scalar("!!int", strconv.FormatUint(size, 10)), ""
		}
		return nil, "must be a size of at least 1MB; write it like 500MB, 50GB or 1TB"
	case t.Kind() == reflect.Int:
		if number, err := strconv.Atoi(n.Value); err == nil {
			return scalar("!!int", strconv.Itoa(number)), ""
		}
		return nil, "must be a whole number; write digits only, like 12"
	case t.Kind() != reflect.Bool:
		return scalar("!!str", n.Value), ""
	case boolean.MatchString(n.Value):
		return scalar("!!bool", strconv.FormatBool(strings.EqualFold(n.Value, "true"))), ""
	}
	return nil, "must be a boolean; write true or false"
}

// jsonScalar types a scalar of Elasticsearch's settings by JSON's rules, because YAML's would turn some text into dates
// and octal numbers, and .inf into a value that JSON cannot hold.
func jsonScalar(n *yaml.Node) *yaml.Node {
	integer, errInteger := strconv.ParseInt(n.Value, 10, 64)
	_, errFloat := strconv.ParseFloat(n.Value, 64)
	switch plain, numeric := n.Style == 0, jsonNumber.MatchString(n.Value); {
	case isNull(n):
		return n
	case plain && boolean.MatchString(n.Value):
		return scalar("!!bool", strconv.FormatBool(strings.EqualFold(n.Value, "true")))
	case plain && numeric && errInteger == nil:
		return scalar("!!int", strconv.FormatInt(integer, 10))
	case plain && numeric && errFloat == nil:
		return scalar("!!float", n.Value)
	}
	return scalar("!!str", n.Value)
}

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
