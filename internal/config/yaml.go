package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"
)

const (
	maxConfigBytes = 1 << 20
	maxDepth       = 64
	// maxExpandedBytes bounds the file as it would be with every alias and variable written out.
	maxExpandedBytes = 4 * maxConfigBytes

	quoteFix = "put the value in single quotes"
)

var errTooDeep = fmt.Errorf("values are nested more than %d deep; flatten them", maxDepth)

// versionDirective matches a version that the library can read, but refuses to be told of: it accepts only 1.1.
var versionDirective = regexp.MustCompile(`(?m)^%YAML +1\.2`)

// lineBreak matches what the YAML library counts as the end of a line, once decodeText has removed carriage returns.
var lineBreak = regexp.MustCompile(`[\n\x{85}\x{2028}\x{2029}]`)

// document is a parsed YAML file, with the report of its faults. No fault quotes the source, which may hold secrets.
type document struct {
	*report
	// dir is the folder that relative paths start from.
	dir string
	// root is nil if the file could not be parsed, or is over a limit.
	root   *yaml.Node
	source [][]rune
	// expandedBytes counts towards maxExpandedBytes.
	expandedBytes int
	// keys selects what decode reads. See part.
	keys []string
	// directoryFile is placement.directory, if decode found a file's path there.
	directoryFile string
}

// parseDocument parses a file of one YAML document. directoryKey names the directory in the advice for a large file.
func parseDocument(data []byte, dir, file, directoryKey string) *document {
	d := &document{report: &report{file: file, lines: map[string]int{}}, dir: dir}
	if len(data) > maxConfigBytes {
		d.addLine(1, "the file is larger than %d MiB; move %s to a CSV file", maxConfigBytes>>20, directoryKey)
		return d
	}
	text := hideVariableBraces(versionDirective.ReplaceAllString(decodeText(data, d.report), "%YAML 1.1"))
	for _, line := range lineBreak.Split(text, -1) {
		d.source = append(d.source, []rune(line))
	}
	var all []yaml.Node
	err := yaml.Load([]byte(text), &all, yaml.WithAllDocuments(),
		yaml.WithPlugin(loaderlimits.New(loaderlimits.DepthFunc(checkDepth))))
	all = slices.DeleteFunc(all, func(n yaml.Node) bool { return isOmitted(n.Content[0]) })
	switch {
	case d.failed():
	case err != nil:
		d.addSyntaxError(err, text)
	case len(all) == 0:
		d.addLine(1, "the file is empty; write a starter with shardstream init")
	case len(all) > 1:
		d.addLine(all[1].Content[0].Line, "a second YAML document starts here; keep one pipeline in a file")
	case d.withinLimits(all[0].Content[0], 1):
		d.root = all[0].Content[0]
	}
	return d
}

func checkDepth(depth int, _ *yaml.DepthContext) error {
	if depth > maxDepth {
		return errTooDeep
	}
	return nil
}

func (d *document) addSyntaxError(err error, text string) {
	syntax := &yaml.LoadError{Message: "cannot be parsed"}
	errors.As(err, &syntax)
	line := syntax.Mark.Line
	if syntax.Stage == yaml.ReaderStage { // its mark has only an offset
		line = 1 + strings.Count(text[:min(syntax.Mark.Index, len(text))], "\n")
	}
	switch {
	case syntax.Message == errTooDeep.Error():
		d.addLine(line, "%v", errTooDeep)
	case syntax.Stage == yaml.ComposerStage:
		// The library's message quotes the alias, which may be a password that starts with *.
		d.addLine(line, "a value that starts with * is an alias, and no anchor above has its name; %s", quoteFix)
	default:
		// An unclosed bracket or quote is noticed some lines after it, so say where the construct began.
		cause := syntax.Message
		if start := syntax.ContextMark.Line; start > 0 && start != line {
			cause += fmt.Sprintf(" %s from line %d", syntax.ContextMsg, start)
		}
		d.addLine(line, "not valid YAML: %s; indent with spaces, close every bracket, "+
			"and quote values that contain punctuation", cause)
	}
}

// withinLimits measures a value with its aliases written out. It allocates nothing and stops at the first fault, so
// that later passes can follow aliases without meeting a cycle or an exponential expansion.
func (d *document) withinLimits(n *yaml.Node, depth int) bool {
	if err := checkDepth(depth, nil); err != nil {
		d.addLine(n.Line, "%v", err)
		return false
	}
	target := followAlias(n)
	return d.grow(n.Line, 1+len(target.Value)) &&
		!slices.ContainsFunc(target.Content, func(child *yaml.Node) bool { return !d.withinLimits(child, depth+1) })
}

// grow adds to the file's expanded size, and tells whether that is still within the limit.
func (d *document) grow(line, bytes int) bool {
	wasWithin := d.expandedBytes <= maxExpandedBytes
	d.expandedBytes += bytes
	if wasWithin && d.expandedBytes > maxExpandedBytes {
		d.addLine(line, "aliases and variables expand the file past %d MiB; use fewer", maxExpandedBytes>>20)
	}
	return d.expandedBytes <= maxExpandedBytes
}

// entry is one key of a mapping, with its line and its value.
type entry struct {
	key   string
	line  int
	value *yaml.Node
}

// entries lists a mapping's own entries, then those that << merges into it and that it does not override.
//
// The library can merge and find repeated keys too, but only while it fills a value, which is too late to learn a key's
// line. It also compares every key with every other, which is slow for a large inline directory.
func (d *document) entries(mapping *yaml.Node) (all []entry) {
	lines := map[string]int{}
	var merged []entry
	for pair := range slices.Chunk(mapping.Content, 2) {
		key := pair[0]
		e := entry{restoreVariableBraces(key.Value), key.Line, pair[1]}
		switch {
		case key.Tag == "!!merge":
			merged = append(merged, d.mergedEntries(followAlias(e.value), e.line)...)
		case key.Kind != yaml.ScalarNode || isTagged(key):
			d.addLine(e.line, "a key must be plain text; put it in single quotes")
		case d.lacksColon(key, e.value):
			// This is often the tail of a password or URL that a comma has cut, so it is not shown.
			d.addLine(e.line, `an entry in { } is not "key: value"; put a space after the colon, `+
				"or if a value contains a comma, %s", quoteFix)
		case lines[e.key] > 0:
			d.addLine(e.line, "key %q is already set on line %d; remove one of them", e.key, lines[e.key])
		default:
			lines[e.key] = e.line
			all = append(all, e)
		}
	}
	for _, e := range merged {
		if lines[e.key] == 0 {
			lines[e.key] = e.line
			all = append(all, e)
		}
	}
	return all
}

// mergedEntries lists the entries of the value of <<, which is a mapping or a list of them.
func (d *document) mergedEntries(value *yaml.Node, line int) (all []entry) {
	switch value.Kind {
	case yaml.MappingNode:
		return d.entries(value)
	case yaml.SequenceNode:
		for _, item := range value.Content {
			all = append(all, d.mergedEntries(followAlias(item), line)...)
		}
	default:
		d.addLine(line, "<< merges only mappings; give it the alias of one")
	}
	return all
}

// lacksColon tells {a} and {a:1} from {a: }. YAML reads each as a key with no value, so only the source differs.
func (d *document) lacksColon(key, value *yaml.Node) bool {
	if !isOmitted(value) {
		return false
	}
	line := d.source[key.Line-1]
	if value.Line == key.Line {
		line = line[:min(value.Column, len(line))]
	}
	written := string(line[min(key.Column-1, len(line)):])
	return strings.Count(written, ":") <= strings.Count(key.Value, ":")
}

// followAlias returns the value that an alias stands for, and any other node as it is.
func followAlias(n *yaml.Node) *yaml.Node { return cmp.Or(n.Alias, n) }

func isTagged(n *yaml.Node) bool  { return n.Style&yaml.TaggedStyle != 0 || n.Tag == "!" }
func isNull(n *yaml.Node) bool    { return n.Tag == "!!null" }
func isOmitted(n *yaml.Node) bool { return isNull(n) && n.Value == "" }
