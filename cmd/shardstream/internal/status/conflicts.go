package status

import (
	"strings"

	"github.com/shardstream/shardstream/internal/conflict"
	"github.com/shardstream/shardstream/internal/lists"
)

// scansNamed is how many of a shard's unfinished scans a note names.
const scansNamed = 5

// addConflicts lists each conflict once, though both of its shards may have found it.
// It goes among the problems of the shard that the merged finding names first.
func (s *Status) addConflicts() {
	findings := lists.FlatMap(s.Shards, func(shard Shard) []conflict.Finding { return shard.comparison.Findings })
	findings = conflict.Merge(findings)
	for i := range s.Shards {
		shard := &s.Shards[i]
		shard.Conflicts, shard.Scanning = []conflict.Finding{}, append([]string{}, shard.comparison.Scanning...)
		if len(shard.Scanning) > 0 {
			s.Notes = append(s.Notes, scanningNote(shard.Name, shard.Scanning))
		}
		if cause := shard.comparison.Failing; cause != "" {
			shard.Problems = append(shard.Problems, "its rows cannot be compared with another shard's: "+cause)
		}
		for _, finding := range findings {
			if finding.Shard == shard.Name {
				shard.Conflicts = append(shard.Conflicts, finding)
				shard.Problems = append(shard.Problems, finding.String())
			}
		}
	}
}

func scanningNote(shard string, tables []string) string {
	names := strings.Join(tables[:min(scansNamed, len(tables))], ", ")
	if len(tables) > scansNamed {
		names += " and more"
	}
	return "not all rows of " + shard + " have been compared with the other shards yet: " + names
}
