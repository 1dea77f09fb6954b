package rig

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

// recordLines returns a table's rows on the shards, and the new rows of some changes, as lines that can be compared.
func (r *Rig) recordLines(t table, changes []Change) (expected, actual []string) {
	r.T.Helper()
	columns := r.shardRows(t, nil, func(columns types, row Row) { expected = append(expected, columns.line(row)) })
	place := t.placer()
	for _, change := range changes {
		row := maps.Clone(change.After)
		for column, typ := range columns {
			if isJSON(typ) {
				r.parseJSON(row, column)
			}
		}
		place(row, change.Source.Shard)
		actual = append(actual, columns.line(row))
	}
	return expected, actual
}

// Tail starts `tail` at the oldest record, with nothing but changes in its log.
func (r *Rig) Tail() *Process { return r.Spawn("tail", "--from-start", "--log-level", "error") }

// RequireTailRight waits until the changes that a Tail has printed add up to the shards' rows.
// It prints no truncates or sweeps, so it may have surplus rows of the tables that are named as swept.
func (r *Rig) RequireTailRight(tail *Process, swept ...string) {
	r.T.Helper()
	tables := r.capturedTables(r.Config())
	for started := time.Now(); ; time.Sleep(200 * time.Millisecond) {
		var expected, actual []string
		printed := r.parseChanges(tail.Log())
		for name := range printed {
			require.True(r.T, tables[name].name != "" || slices.Contains(swept, name), "tail shows the table %s", name)
		}
		for name, t := range tables {
			rows, replayed := r.recordLines(t, t.replay(printed[name]))
			if slices.Contains(swept, name) {
				replayed = slices.DeleteFunc(replayed, func(line string) bool { return !slices.Contains(rows, line) })
			}
			expected = append(expected, prefixed(name, rows)...)
			actual = append(actual, prefixed(name, replayed)...)
		}
		if len(differences(expected, actual)) == 0 || time.Since(started) > Timeout {
			r.RequireSameLines("tail", expected, actual)
			return
		}
	}
}

func prefixed(prefix string, lines []string) (all []string) {
	for _, line := range lines {
		all = append(all, prefix+" "+line)
	}
	return all
}

// parseChanges groups the complete lines of some output by table.
func (r *Rig) parseChanges(output string) map[string][]Change {
	r.T.Helper()
	changes := map[string][]Change{}
	for line := range strings.Lines(output[:strings.LastIndex(output, "\n")+1]) {
		var change Change
		require.NoError(r.T, decode([]byte(line), &change), line)
		changes[change.Source.Table] = append(changes[change.Source.Table], change)
	}
	return changes
}

// replay gives the last change of each row that is not deleted. It tells rows apart by the table's present keys.
func (t table) replay(changes []Change) []Change {
	var keys []string
	for _, p := range t.parts {
		keys = append(append(keys, p.Key...), p.find(t.ShardKey))
	}
	last, place := map[string]Change{}, t.placer()
	identify := func(row Row, shard string) string {
		identity := Row{}
		for _, key := range keys {
			identity[key] = row[key]
		}
		place(identity, shard)
		return types{}.line(identity)
	}
	for _, change := range changes {
		if change.After == nil {
			delete(last, identify(change.Before, change.Source.Shard))
		} else {
			last[identify(change.After, change.Source.Shard)] = change
		}
	}
	return slices.Collect(maps.Values(last))
}
