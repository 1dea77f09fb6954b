package source

import (
	"context"
	"fmt"
	"strings"

	"github.com/shardstream/shardstream/internal/pg"
)

// Sift tests several relations in one query. conditions[i] is an SQL condition on a row t of shapes[i]. Sift returns
// the indexes of the relations that have such a row, and of those whose shapes are out of date. The query locks them
// all.
func (s *Shard) Sift(ctx context.Context, shapes []*Shape, conditions []string, args []any) ([]int, error) {
	branches := make([]string, len(shapes))
	for i, shape := range shapes {
		branches[i] = fmt.Sprintf("SELECT %d WHERE EXISTS (SELECT FROM %s t WHERE %s) OR %s IS NOT TRUE",
			i, shape.Qualified(), conditions[i], shape.unalteredSQL())
	}
	places, err := pg.Column[int](ctx, s.pool, strings.Join(branches, " UNION ALL "), args...)
	return places, pg.WithoutValues(err)
}
