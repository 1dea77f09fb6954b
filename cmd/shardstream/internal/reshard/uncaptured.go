package reshard

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/precondition"
	"github.com/shardstream/shardstream/internal/source"
)

// This file finds tenants' rows in the tables that the file does not capture, and that a move therefore leaves behind.
// Three things tie such a table to tenants: a foreign key to a sharded table, a column named like a shard key, and a
// uuid that is some tenant's key.

// commonNames are those that any table may give a column of its own, so that they say nothing of tenants.
var commonNames = []string{"id", "uuid", "guid", "pk", "key", "code", "name", "slug"}

const captureFix = "add it under tables, or pass --leave %s"

// tenantColumns lists the names that a column of shard keys would have in another table. For merchants.id, those are
// merchant_id and merchants_id.
func (t *shardTables) tenantColumns() (names []string) {
	for _, shape := range t.where(hasKey) {
		if !slices.Contains(commonNames, strings.ToLower(shape.ShardKey)) {
			names = lists.AppendNew(names, shape.ShardKey)
			continue
		}
		singular := strings.TrimSuffix(shape.Relation, "s")
		if stem, found := strings.CutSuffix(shape.Relation, "ies"); found {
			singular = stem + "y"
		}
		names = lists.AppendNew(names, shape.Relation+"_"+shape.ShardKey, singular+"_"+shape.ShardKey)
	}
	return names
}

// uncaptured lists the application's tables that are neither captured nor meant to stay behind.
func (c *integrityCheck) uncaptured(ctx context.Context, shard *source.Shard) ([]*relation, error) {
	all, err := c.relationsOf(ctx, shard)
	return lists.Filter(all, func(r *relation) bool {
		return r.shape == nil && !r.Extension && !slices.Contains(c.leave, r.label())
	}), err
}

// checkUncaptured finds the rows of departing keys in uncaptured tables. checkReferrers finds those that have only a
// foreign key to show for it.
func (c *integrityCheck) checkUncaptured(ctx context.Context, shard *source.Shard) error {
	tables, err := c.uncaptured(ctx, shard)
	named := c.tables[shard.Name].tenantColumns()
	for _, r := range tables {
		for _, column := range lists.Keys(r.Columns) {
			query := rowQuery{leaves: r.Leaves, rowKey: r.rowKey(), key: keySQL("t", column)}
			if !slices.Contains(named, column) {
				query.condition = c.isTenantSQL(shard, column, r.Columns[column])
				if query.condition == "" || !r.Readable {
					continue
				}
			}
			cause := "it is not captured, and this role cannot see whether it holds rows of the moving keys"
			var found []rowGroup
			if r.Readable {
				if found, err = c.findDeparting(ctx, shard, query); err != nil {
					return err
				}
				if len(found) == 0 {
					continue
				}
				cause = fmt.Sprintf("it holds tenants' rows and is not captured, so those with %q in column %q "+
					"would stay behind", *found[0].Key, column)
			}
			c.add(shard, r.label(), precondition.MoveRowsCopied.Failed(cause, captureFix, r.label()), found...)
			break
		}
	}
	return err
}

// isTenantSQL is a condition that a column of the row t holds some tenant's key. It is empty unless that is a uuid,
// since a number or a word may equal a key by chance.
func (c *integrityCheck) isTenantSQL(shard *source.Shard, column, typeName string) string {
	var conditions []string
	for _, shape := range c.tables.copyableOn(shard.Name) {
		if key := shape.Column(shape.ShardKey); typeName == "uuid" && key.Type.Name == "uuid" && shape.KeyIndexed {
			conditions = append(conditions, fmt.Sprintf("EXISTS (SELECT FROM %s s WHERE s.%s = t.%s)",
				shape.Qualified(), pg.Ident(key.Name), pg.Ident(column)))
		}
	}
	if len(conditions) == 0 {
		return ""
	}
	return "(" + strings.Join(conditions, " OR ") + ")"
}

// checkTenantTables finds the uncaptured tables that the catalogue ties to tenants, even if they have no row of a
// moving key yet. No fence covers them, so they could get one at any time.
func (c *integrityCheck) checkTenantTables(ctx context.Context, shard *source.Shard) error {
	tied, _, err := c.sortUncaptured(ctx, shard)
	for _, r := range tied {
		c.add(shard, r.label(), precondition.MoveRowsCopied.Failed(
			"it holds tenants' rows and is not captured, so they would stay behind", captureFix, r.label()))
	}
	return err
}

// sortUncaptured divides the uncaptured tables into those that the catalogue ties to tenants, and the others.
func (c *integrityCheck) sortUncaptured(ctx context.Context, shard *source.Shard) (tied, rest []*relation, err error) {
	tables, err := c.uncaptured(ctx, shard)
	if err != nil {
		return nil, nil, err
	}
	keys, err := c.foreignKeys(ctx, shard)
	named := c.tables[shard.Name].tenantColumns()
	for _, r := range tables {
		if slices.ContainsFunc(named, func(column string) bool { return r.Columns[column] != "" }) ||
			slices.ContainsFunc(keys, func(fk foreignKey) bool { return fk.child == r }) {
			tied = append(tied, r)
		} else {
			rest = append(rest, r)
		}
	}
	return tied, rest, err
}
