package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
)

const maxReportedErrors = 20

// Error is one fault in the configuration or its directory file.
type Error struct {
	File string
	Line int
	// Problem gives the cause and the fix. It never quotes a URL, password or token.
	Problem string
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Problem)
}

// path leads to a value by mapping keys, as written, and list indexes.
type path []string

func (p path) key(keys ...string) path { return slices.Concat(p, keys) }
func (p path) index(i int) path        { return p.key(strconv.Itoa(i)) }
func (p path) id() string              { return fmt.Sprintf("%q", []string(p)) }

// report gathers a file's faults, so that one run shows all that it can.
type report struct {
	file string
	// lines has the line of each key and list item that was decoded, by its path's id.
	lines  map[string]int
	faults []Error
}

func (r *report) setLine(at path, line int) { r.lines[at.id()] = line }

// has tells whether the file has a key, even one with no value.
func (r *report) has(at path) bool { return r.lines[at.id()] > 0 }

// add reports a fault at the line of a key or, if the file lacks that key, of its nearest parent.
func (r *report) add(at path, format string, args ...any) {
	nearest := at
	for len(nearest) > 0 && !r.has(nearest) {
		nearest = nearest[:len(nearest)-1]
	}
	r.addLine(r.lines[nearest.id()], "%s: %s", cmp.Or(strings.Join(at, "."), "top level"), fmt.Sprintf(format, args...))
}

// connectionSecret matches a connection string that was put where a name belongs.
var connectionSecret = regexp.MustCompile(`(?i)[a-z]+://[^\s"]*@[^\s"]*|password=[^\s"]*`)

// addLine reports a fault once, though each alias of an anchor meets it again.
func (r *report) addLine(line int, format string, args ...any) {
	fault := Error{r.file, max(line, 1), connectionSecret.ReplaceAllString(fmt.Sprintf(format, args...), "<hidden>")}
	if !slices.Contains(r.shown(), fault) {
		r.faults = append(r.faults, fault)
	}
}

func (r *report) failed() bool   { return len(r.faults) > 0 }
func (r *report) shown() []Error { return r.faults[:min(len(r.faults), maxReportedErrors)] }

// full tells a loop that more faults would not be shown.
func (r *report) full() bool { return len(r.faults) >= maxReportedErrors }

func (r *report) err() error {
	slices.SortStableFunc(r.faults, func(a, b Error) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	errs := lists.Map(r.shown(), func(fault Error) error { return &fault })
	return errors.Join(errs...)
}
