package conflict

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAQueryServesAllThatJoinBeforeItBeginsAndNoneThatJoinLater(t *testing.T) {
	var queries sharedQueries[string, int, []int]
	gathered, begun, finish := make(chan struct{}), make(chan struct{}, 2), make(chan struct{})
	ask := func(question int) *sharedQuery[int, []int] {
		return queries.join("s1", question, func() { <-gathered }, func(questions []int) ([]int, error) {
			begun <- struct{}{}
			<-finish
			return slices.Clone(questions), nil
		})
	}
	first, second := ask(1), ask(2)
	close(gathered)
	<-begun
	late := ask(3)
	close(finish)

	require.Same(t, first, second)
	answer, err := first.await(t.Context())
	require.NoError(t, err)
	require.Equal(t, []int{1, 2}, answer)
	answer, err = late.await(t.Context())
	require.NoError(t, err)
	require.Equal(t, []int{3}, answer)
}
