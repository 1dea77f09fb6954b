package precondition

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	manualPage  = "../../docs/preconditions.md"
	tableHeader = "| Of | Precondition | What is checked | When it breaks | Fix |\n|---|---|---|---|---|\n"
)

var update = flag.Bool("update", false, "rewrite the table in "+manualPage)

func TestManualHasTheList(t *testing.T) {
	page, err := os.ReadFile(manualPage)
	require.NoError(t, err)
	introduction, _, found := strings.Cut(string(page), tableHeader)
	require.True(t, found, "the page must end in the table")
	var wanted strings.Builder
	wanted.WriteString(introduction + tableHeader)
	for _, p := range All() {
		fmt.Fprintf(&wanted, "| %s | %s | %s | %s | %s |\n", p.Of, p.Name, p.Requires, p.Effect, p.Fix)
	}
	if *update {
		require.NoError(t, os.WriteFile(manualPage, []byte(wanted.String()), 0o600))
		return
	}
	require.Equal(t, wanted.String(), string(page), "run: go test ./internal/precondition -update")
}

func TestEntriesAreCompleteAndDistinct(t *testing.T) {
	seen := map[string]bool{}
	for _, p := range All() {
		require.NotContains(t, []string{p.Of, p.Name, p.Requires, p.Effect, p.Fix}, "", p.Name)
		require.False(t, seen[p.Name], "two entries are named %q", p.Name)
		seen[p.Name] = true
	}
}
