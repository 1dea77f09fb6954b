//go:build long

package assumptions_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSearchAliasNamesOnlyThePipelinesIndex(t *testing.T) {
	t.Parallel()
	s := newSearched(t, "{}")
	process := s.Up()
	s.do("PUT", "/copy-of-NAME/_doc/1?refresh=true", `{"id": 1}`)
	defer s.do("DELETE", "/copy-of-NAME", "")
	share := func() { s.do("PUT", "/copy-of-NAME/_alias/NAME-notes", "") }
	s.requireHealed(process, "add another index", share)
	s.requireHealed(process, "put another index in its place", func() {
		share()
		s.do("DELETE", "/INDEX", "")
	})

	process.Kill()
	share()
	s.Must("setup")
	require.NotContains(t, s.do("GET", "/_alias/NAME-notes", ""), "copy-of")
	s.do("GET", "/copy-of-NAME/_doc/1", "")

	s.do("DELETE", "/INDEX/_alias/NAME-notes", "")
	s.do("PUT", "/NAME-notes", "")
	s.Start()
	for _, command := range [][]string{{"status"}, {"check"}, {"setup"}, {"wait", "--timeout", "8s"}} {
		outcome := s.Try(command...)
		require.NotZero(t, outcome.Status, command)
		require.Contains(t, outcome.Output(), "has the name of the alias", command)
	}
	s.do("DELETE", "/NAME-notes", "")
	s.RequireRight()
}
