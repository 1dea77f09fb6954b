package source

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
)

// PresentKeys returns those of the shard keys that have a row in the relation, which must have the shard key's column.
// It fails with a data exception if one is no value of that column's type. Unless the shape is KeyIndexed, an absent
// key costs a scan.
func (s *Shard) PresentKeys(ctx context.Context, shape *Shape, keys []string) (present []string, err error) {
	key := shape.Column(shape.ShardKey)
	encoding := shape.Encoding()
	query := fmt.Sprintf(`SELECT k.place - 1 FROM unnest($1::text[]) WITH ORDINALITY k(key, place)
		WHERE EXISTS (SELECT FROM %s t WHERE %s OFFSET 0)`,
		shape.Qualified(), key.EqualsSQL("t."+pg.Ident(key.Name), encoding.UnescapeSQL("k.key")))
	// With few tenants, the planner expects a sequential scan to meet the key at once.
	byIndex := pgx.TxOptions{BeginQuery: "BEGIN READ ONLY; SET LOCAL enable_seqscan = off"}
	err = pgx.BeginTxFunc(ctx, s.pool, byIndex, func(tx pgx.Tx) error {
		// The query is not worth preparing.
		places, err := pg.Column[int](ctx, tx, query, pgx.QueryExecModeExec, lists.Map(keys, encoding.Escape))
		present = lists.Map(places, func(i int) string { return keys[i] })
		return err
	})
	return present, pg.WithoutValues(err)
}
