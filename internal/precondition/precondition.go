// Package precondition is the one list of what the pipeline's answers rest on. Check, setup, status and the running
// roles all report a broken assumption as a Failure of an entry in this list.
//
// Each file lists the entries of one kind of server. An entry's probe lives in the package that talks to that server,
// and returns Failures, so that every caller runs the same probe. The table in docs/preconditions.md is generated from
// the list.
package precondition

import (
	"cmp"
	"fmt"
	"slices"
)

// Precondition is one thing that must stay true. Its texts are cells of the manual's table, and so are Markdown.
type Precondition struct {
	// Of is the kind of server that it is about, such as "Shard".
	Of string
	// Name is a few words that no other entry has.
	Name string
	// Requires says what the probe checks.
	Requires string
	// Effect says what the pipeline does once it is broken: what it mends, or what it no longer vouches for.
	Effect string
	// Fix says what an operator does in general. A Failure's own Fix names the object and the statement.
	Fix string
}

var all []*Precondition

// define adds an entry to the list.
func define(p Precondition) *Precondition {
	all = append(all, &p)
	return &p
}

// All returns the list, grouped by the kind of server.
func All() []*Precondition {
	return slices.SortedStableFunc(slices.Values(all), func(a, b *Precondition) int { return cmp.Compare(a.Of, b.Of) })
}

// Failure is one way in which a precondition is broken now.
type Failure struct {
	Precondition *Precondition `json:"-"`
	// Cause is what the probe found, and Fix what to do about it.
	Cause string `json:"cause"`
	Fix   string `json:"fix"`
}

// Failed returns a failure of the precondition. The arguments are those of the fix, which is a format.
func (p *Precondition) Failed(cause, fix string, args ...any) Failure {
	return Failure{Precondition: p, Cause: cause, Fix: fmt.Sprintf(fix, args...)}
}

// Error gives the cause and ends in the fix.
func (f Failure) Error() string { return f.Cause + ": " + f.Fix }

// Failures is what a probe returns.
type Failures []Failure

// Add appends a failure of a precondition if it is broken. See Precondition.Failed.
func (f *Failures) Add(p *Precondition, broken bool, cause, fix string, args ...any) {
	if broken {
		*f = append(*f, p.Failed(cause, fix, args...))
	}
}

// Err returns the first failure, or nil.
func (f Failures) Err() error {
	if len(f) == 0 {
		return nil
	}
	return f[0]
}
