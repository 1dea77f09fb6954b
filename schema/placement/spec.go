package placement

import (
	"fmt"
	"slices"
	"strings"
)

// Spec describes a placement: at most one of Ring, Modulo, Ranges and Groups, under a Directory of exceptions.
type Spec struct {
	Ring   *RingSpec `json:"ring,omitempty" yaml:"ring,omitempty"`
	Modulo *Modulo   `json:"modulo,omitempty" yaml:"modulo,omitempty"`
	Ranges *Ranges   `json:"ranges,omitempty" yaml:"ranges,omitempty"`
	// Groups are by name. DefaultGroup has the keys that Directory lacks.
	Groups       map[string]Group `json:"groups,omitempty" yaml:"groups,omitempty"`
	DefaultGroup string           `json:"default_group,omitempty" yaml:"default_group,omitempty"`
	// Directory gives a key a shard, or a group.
	Directory map[string]string `json:"directory,omitempty" yaml:"directory,omitempty"`
}

// HasRule tells whether the Spec has a ring, modulo or ranges outside any group.
func (s Spec) HasRule() bool { return s.Ring != nil || s.Modulo != nil || s.Ranges != nil }

// SpecError is a fault in a Spec.
type SpecError struct {
	// Path leads to the fault by YAML keys and list indexes, so that a caller can find its line.
	Path    []string
	Problem string
}

func (e *SpecError) Error() string {
	return strings.Join(append([]string{"placement"}, e.Path...), ".") + ": " + e.Problem
}

type path []string

func (p path) errorf(format string, args ...any) error {
	return &SpecError{Path: p, Problem: fmt.Sprintf(format, args...)}
}

func (p path) checkShard(name string, shards []string) error {
	if slices.Contains(shards, name) {
		return nil
	}
	return p.errorf("unknown shard %q; use one of %s", name, strings.Join(slices.Sorted(slices.Values(shards)), ", "))
}
