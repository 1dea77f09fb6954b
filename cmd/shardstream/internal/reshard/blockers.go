package reshard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// maxNamedRows is how many rows a problem names. A scan ends once it has found that many.
const maxNamedRows = 5

// rowsProblem is a problem with examples of the rows that cause it. Those are for the operator, and not for logs.
type rowsProblem struct {
	source.Problem
	rows string
}

func (p rowsProblem) Error() string {
	return fmt.Sprintf("%s (for example %s): %s", p.Cause, p.rows, p.Fix)
}

func (p rowsProblem) Unwrap() error { return p.Problem }

// withoutRows makes an error fit for a log.
func withoutRows(err error) error {
	if p, ok := errors.AsType[rowsProblem](err); ok {
		return p.Problem
	}
	return err
}

// keySQL is a column of a row as the text of a shard key, or NULL.
func keySQL(row, column string) string {
	return fmt.Sprintf(`CASE WHEN %s.%s IS NOT NULL THEN format('%%s', %[1]s.%[2]s) END COLLATE "C"`,
		row, pg.Ident(column))
}

// rowQuery is the parts of a query over the rows t of some leaves.
type rowQuery struct {
	leaves []source.Leaf
	// rowKey lists the columns that name a row. With none, its address does.
	rowKey []string
	// The rest is SQL, and key is required. key is a shard key as text, and value any other text to select with it.
	// Either may be NULL.
	key, value      string
	join, condition string
	// anyKey keeps a move of listed keys from looking only at the rows whose key is listed.
	anyKey bool
}

// rowGroup is rows with the same key and value. Row names one of them.
type rowGroup struct {
	Key, Value *string
	Row        string
}

// eachRangeOf visits the groups that a query finds in each range of pages, until visit is done.
func (c *integrityCheck) eachRangeOf(
	ctx context.Context, shard *source.Shard, q rowQuery, visit func([]rowGroup) (done bool, err error),
) error {
	names, values := "ctid", "t.ctid"
	if len(q.rowKey) > 0 {
		names = strings.Join(q.rowKey, ", ")
		values = pg.IdentsOf("t", q.rowKey)
	}
	keys := c.keys
	if q.anyKey {
		keys = nil
	}
	return eachRange(ctx, shard, q.leaves, func(leaf source.Leaf, from, to string) (bool, error) {
		groups, err := pg.All[rowGroup](ctx, shard, fmt.Sprintf(`
			SELECT %s, (%s)::text, format('(%%s)=(%%s)', $4::text, left(min(concat_ws(', ', %s) COLLATE "C"), 100))
			FROM ONLY %s t %s
			WHERE t.ctid >= $1::tid AND t.ctid < $2::tid AND %s AND ($3::text[] IS NULL OR %[1]s = ANY ($3))
			GROUP BY 1, 2 ORDER BY 3`,
			q.key, cmp.Or(q.value, "NULL"), values, leaf.Name, q.join, cmp.Or(q.condition, "true")),
			from, to, keys, names)
		if err != nil {
			return false, pg.WithoutValues(err)
		}
		return visit(groups)
	})
}

// findRows returns up to maxNamedRows of the groups that a query finds and that block the move.
func (c *integrityCheck) findRows(
	ctx context.Context, shard *source.Shard, q rowQuery, blocks func(rowGroup) bool,
) (found []rowGroup, err error) {
	err = c.eachRangeOf(ctx, shard, q, func(groups []rowGroup) (bool, error) {
		found = append(found, lists.Filter(groups, blocks)...)
		return len(found) >= maxNamedRows, nil
	})
	return found, err
}

// findDeparting is findRows for the rows whose key leaves the shard.
func (c *integrityCheck) findDeparting(ctx context.Context, shard *source.Shard, q rowQuery) ([]rowGroup, error) {
	return c.findRows(ctx, shard, q, func(g rowGroup) bool { return c.destinationOf(shard, g.Key) != "" })
}

// destinationOf is destination for a key that may be NULL.
func (c *integrityCheck) destinationOf(shard *source.Shard, key *string) string {
	if key == nil {
		return ""
	}
	return c.destination(shard, *key)
}

// handsOver tells whether the shard has yet to give up a key. Otherwise its rows of that key stay, or are copies.
func (c *integrityCheck) handsOver(shard *source.Shard, key *string) bool {
	return c.destinationOf(shard, key) != "" && c.placement.Owns(shard.Name, []byte(*key))
}

// add reports a problem of one table, and names the rows that cause it, if there are any.
func (c *integrityCheck) add(shard *source.Shard, table string, problem source.Problem, rows ...rowGroup) {
	problem.Cause = fmt.Sprintf("shard %s, table %s: %s", shard.Name, table, problem.Cause)
	if len(rows) == 0 {
		c.report(problem)
		return
	}
	named := lists.Map(rows[:min(len(rows), maxNamedRows)], func(g rowGroup) string { return g.Row })
	c.report(rowsProblem{problem, strings.Join(lists.Union(named), ", ")})
}

func (c *integrityCheck) report(problem error) { c.problems = lists.AppendNew(c.problems, problem) }
