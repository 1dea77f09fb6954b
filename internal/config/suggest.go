package config

import (
	"fmt"
	"strings"

	"github.com/hbollon/go-edlib"
)

// maxComparedBytes is above any real name; comparing costs the product of the lengths.
const maxComparedBytes = 256

// suggest words the fix for a word that is not among the choices. It names the nearest choice, if that is within one
// edit for every three letters, and otherwise lists them all. Swapping two neighbouring letters is one edit.
func suggest(word string, choices []string) string {
	nearest, least := "", max(1, len(word)/3)+1
	for _, choice := range choices {
		if max(len(word), len(choice)) > maxComparedBytes {
			continue
		}
		if d := edlib.OSADamerauLevenshteinDistance(strings.ToLower(word), strings.ToLower(choice)); d < least {
			nearest, least = choice, d
		}
	}
	if nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "use one of " + strings.Join(choices, ", ")
}
