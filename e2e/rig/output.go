package rig

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The types in this file describe what the binary prints with --json. They are separate from the product's own types
// so that a renamed field breaks the tests, as it would break a user's script. Each has only the fields that tests use.

// Status is the output of `status`.
type Status struct {
	Shards []struct {
		State     string   `json:"state"`
		Problems  []string `json:"problems"`
		Backfills []struct {
			Rows     int64    `json:"rows"`
			WaitsFor []string `json:"waits_for,omitempty"`
		} `json:"backfills"`
	} `json:"shards"`
	Kafka struct {
		Partitions int `json:"partitions"`
	} `json:"kafka"`
	Targets []struct {
		Name        string       `json:"name"`
		State       string       `json:"state"`
		Backlog     int64        `json:"backlog_records"`
		DeadLetters int          `json:"dead_letters"`
		Problems    []string     `json:"problems"`
		Duplicates  []Duplicates `json:"duplicates,omitempty"`
	} `json:"targets"`
}

// Duplicates are the keys of a unique index that several rows share.
type Duplicates struct {
	Index    string `json:"index"`
	Keys     int    `json:"keys"`
	Examples [][]struct {
		Shard string          `json:"shard"`
		Key   json.RawMessage `json:"key"`
	} `json:"examples"`
}

// Verdict is the output of `verify`.
type Verdict struct {
	Rows        int64        `json:"rows"`
	Seconds     float64      `json:"seconds"`
	Busy        int          `json:"busy_rows"`
	Differences []Difference `json:"differences"`
	Conflicts   []Conflict   `json:"conflicts"`
	Unverified  []Remark     `json:"unverified"`
	Notes       []Remark     `json:"notes"`
}

// Difference is a row that a target has wrong.
type Difference struct {
	Kind     string `json:"kind"`
	Target   string `json:"target"`
	View     string `json:"view"`
	Table    string `json:"table"`
	Shard    string `json:"shard"`
	Key      string `json:"key"`
	Repaired bool   `json:"repaired"`
}

// Conflict counts the rows of a table that two shards disagree about.
type Conflict struct {
	Kind    string `json:"kind"`
	Table   string `json:"table"`
	Shard   string `json:"shard"`
	Other   string `json:"other"`
	Count   int64  `json:"count"`
	AtLeast bool   `json:"at_least,omitempty"`
}

// Remark says why verify did not compare a table, or its views in one target.
type Remark struct {
	Table  string `json:"table"`
	Target string `json:"target,omitempty"`
	Reason string `json:"reason"`
}

// DeadLetter is an element of the output of `dead-letters list`.
type DeadLetter struct {
	Target string `json:"target"`
	Table  string `json:"table"`
	Key    string `json:"key"`
}

// Grants is an element of the output of `check --grants`.
type Grants struct {
	Servers    []string `json:"servers"`
	Statements []string `json:"statements"`
}

// MoveStatus is the output of `reshard status`.
type MoveStatus struct {
	Epoch   int64  `json:"epoch"`
	Move    int64  `json:"move"`
	Open    bool   `json:"open"`
	Phase   string `json:"phase"`
	Paused  bool   `json:"paused"`
	Units   int    `json:"units"`
	Reads   int    `json:"reads_switched"`
	Writes  int    `json:"writes_switched"`
	Waiting string `json:"waiting,omitempty"`
	Problem string `json:"problem,omitempty"`
}

// MovePlan is the output of `reshard plan`.
type MovePlan struct {
	Flows []struct {
		To   string `json:"to"`
		Keys int    `json:"keys"`
		Rows int64  `json:"rows"`
	} `json:"flows"`
}

// Decode parses a command's JSON output. It fails the test if the output lacks a field of T, at any depth: the field
// would otherwise read as zero, and an assertion such as "no conflicts" would pass without having checked anything.
//
// A field tagged omitempty may be absent, so some test has to assert a value other than zero for it.
func Decode[T any](t testing.TB, output string) (decoded T) {
	t.Helper()
	var printed any
	require.NoError(t, json.Unmarshal([]byte(output), &printed), output)
	require.NoError(t, json.Unmarshal([]byte(output), &decoded), output)
	require.Empty(t, missingFields(reflect.TypeFor[T](), printed, ""), "fields that were not printed in %s", output)
	return decoded
}

// missingFields lists the paths of the fields that a type requires and a parsed JSON value lacks.
func missingFields(wanted reflect.Type, printed any, path string) (missing []string) {
	switch wanted.Kind() {
	case reflect.Slice:
		elements, _ := printed.([]any)
		for i, element := range elements {
			missing = append(missing, missingFields(wanted.Elem(), element, fmt.Sprintf("%s[%d]", path, i))...)
		}
	case reflect.Struct:
		object, _ := printed.(map[string]any)
		for i := range wanted.NumField() {
			field := wanted.Field(i)
			name, optional := strings.CutSuffix(field.Tag.Get("json"), ",omitempty")
			if value, present := object[name]; present {
				missing = append(missing, missingFields(field.Type, value, path+"."+name)...)
			} else if !optional {
				missing = append(missing, path+"."+name)
			}
		}
	}
	return missing
}

// JSON runs a command with --json and decodes its output. It accepts any exit status, because commands that report a
// problem exit with 1.
func JSON[T any](r *Rig, args ...string) T {
	r.T.Helper()
	outcome := r.Try(append(args[:len(args):len(args)], "--json")...)
	require.NotEmpty(r.T, outcome.Stdout, outcome.Stderr)
	return Decode[T](r.T, outcome.Stdout)
}

// Status runs `status`.
func (r *Rig) Status() Status {
	r.T.Helper()
	return JSON[Status](r, "status")
}

// MoveStatus runs `reshard status`.
func (r *Rig) MoveStatus() MoveStatus {
	r.T.Helper()
	return JSON[MoveStatus](r, "reshard", "status")
}
