package config

import (
	"fmt"
	"strings"
)

// maxComparedBytes is above any real name; comparing costs the product of the lengths.
const maxComparedBytes = 256

// suggest is the fix for a word that is not among the choices: the nearest one, or else all.
func suggest(word string, choices []string) string {
	nearest, least := "", max(1, len(word)/3)+1
	for _, choice := range choices {
		if max(len(word), len(choice)) > maxComparedBytes {
			continue
		}
		if d := editDistance(strings.ToLower(word), strings.ToLower(choice)); d < least {
			nearest, least = choice, d
		}
	}
	if nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "use one of " + strings.Join(choices, ", ")
}

// editDistance counts insertions, deletions, substitutions and swaps of neighbours.
func editDistance(a, b string) int {
	older, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, previous, row = previous, row, older
		row[0] = i + 1
		for j := range len(b) {
			substitution := previous[j]
			if a[i] != b[j] {
				substitution++
			}
			row[j+1] = min(substitution, previous[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
