package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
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

// report gathers a file's faults, so that one run shows all that it can.
type report struct {
	file   string
	root   *node
	faults []*Error
}

// connectionSecret matches a connection string that was put where a name belongs.
var connectionSecret = regexp.MustCompile(`(?i)[a-z]+://[^\s"]*@[^\s"]*|password=[^\s"]*`)

func (r *report) add(at path, format string, args ...any) {
	r.addLine(r.root.lineOf(at), "%s: %s", cmp.Or(strings.Join(at, "."), "top level"), fmt.Sprintf(format, args...))
}

func (r *report) addLine(line int, format string, args ...any) {
	problem := connectionSecret.ReplaceAllString(fmt.Sprintf(format, args...), "<hidden>")
	r.faults = append(r.faults, &Error{File: r.file, Line: max(line, 1), Problem: problem})
}

func (r *report) failed() bool { return len(r.faults) > 0 }

// full tells a loop that more faults would not be shown.
func (r *report) full() bool { return len(r.faults) >= maxReportedErrors }

func (r *report) err() error {
	slices.SortStableFunc(r.faults, func(a, b *Error) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	var errs []error
	for _, fault := range r.faults[:min(len(r.faults), maxReportedErrors)] {
		errs = append(errs, fault)
	}
	return errors.Join(errs...)
}
