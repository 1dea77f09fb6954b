package source

import (
	"context"
	"fmt"
	"strings"

	"github.com/shardstream/shardstream/internal/pg"
)

// Sift asks of several relations at once whether a row t meets each one's condition. It gives the places of those
// that have such a row, and of those whose shapes are out of date. It locks them all until it returns.
func (s *Shard) Sift(ctx context.Context, shapes []*Shape, conditions []string, args []any) ([]int, error) {
	branches := make([]string, len(shapes))
	for i, shape := range shapes {
		branches[i] = fmt.Sprintf("SELECT %d WHERE EXISTS (SELECT FROM %s t WHERE %s) OR %s IS NOT TRUE",
			i, shape.Qualified(), conditions[i], shape.unalteredSQL())
	}
	places, err := pg.Column[int](ctx, s.pool, strings.Join(branches, " UNION ALL "), args...)
	return places, pg.WithoutValues(err)
}
