package reshard

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// Replicas and the deletion of copies suspend foreign keys. So only the checks in this file notice a move that would
// separate a row from the one that it refers to.

// foreignKey joins two captured tables on one shard.
type foreignKey struct {
	name          string
	child, parent *source.Shape
	// leaves are those of the child that the constraint covers. join is SQL that joins the parent's row p to the
	// child's row t.
	leaves []source.Leaf
	join   string
}

const foreignKeysSQL = `
SELECT conname::text, conrelid, child, parent, format('JOIN %s p ON %s', confrelid::regclass, (
	SELECT string_agg(
		format('p.%I OPERATOR(%s.%s) t.%I', p.attname, oprnamespace::regnamespace, oprname, t.attname), ' AND ')
	FROM unnest(conkey, confkey, conpfeqop) k(own, other, equals) JOIN pg_operator o ON o.oid = equals
	JOIN pg_attribute t ON (t.attrelid, t.attnum) = (conrelid, own)
	JOIN pg_attribute p ON (p.attrelid, p.attnum) = (confrelid, other))),
	ARRAY(SELECT attname::text FROM unnest(conkey) WITH ORDINALITY k(attnum, n) JOIN pg_attribute USING (attnum)
	      WHERE attrelid = conrelid ORDER BY n),
	ARRAY(SELECT attname::text FROM unnest(confkey) WITH ORDINALITY k(attnum, n) JOIN pg_attribute USING (attnum)
	      WHERE attrelid = confrelid ORDER BY n)
FROM pg_constraint, LATERAL (
	SELECT coalesce(pg_partition_root(conrelid), conrelid)::oid, coalesce(pg_partition_root(confrelid), confrelid)::oid
) root(child, parent)
WHERE contype = 'f' AND conparentid = 0 AND child = ANY ($1) AND parent = ANY ($1) ORDER BY 1, 2`

// foreignKeys lists a shard's foreign keys between captured tables. It leaves out those that equate the two tables'
// shard keys, since both rows then belong to one tenant and move together.
func (c *integrityCheck) foreignKeys(ctx context.Context, shard *source.Shard) (keys []foreignKey, err error) {
	byOID := map[uint32]*source.Shape{}
	for _, shape := range c.tables[shard.Name].all() {
		if !c.isLeftBehind(shape) {
			byOID[shape.OID] = shape
		}
	}
	rows, err := pg.All[struct {
		Name              string
		On, Child, Parent uint32
		Join              string
		Own, Other        []string
	}](ctx, shard, foreignKeysSQL, slices.Collect(maps.Keys(byOID)))
	for _, row := range rows {
		key := foreignKey{name: row.Name, child: byOID[row.Child], parent: byOID[row.Parent], join: row.Join}
		if i := slices.Index(row.Own, key.child.ShardKey); i >= 0 && row.Other[i] == key.parent.ShardKey {
			continue
		}
		key.leaves = key.child.Leaves
		if i := slices.IndexFunc(key.leaves, func(leaf source.Leaf) bool { return leaf.OID == row.On }); i >= 0 {
			key.leaves = key.leaves[i : i+1]
		}
		keys = append(keys, key)
	}
	return keys, err
}

// staysSQL is an SQL condition for the rows that no move takes from their shard. It is empty if the table has none.
func staysSQL(row string, shape *source.Shape) string {
	switch {
	case !isSharded(shape):
		return "true"
	case shape.NullableKey():
		return row + "." + pg.Ident(shape.ShardKey) + " IS NULL"
	}
	return ""
}

// checkReferrers finds the rows that stay, and refer to one that departs.
func (c *integrityCheck) checkReferrers(ctx context.Context, shard *source.Shard) error {
	keys, err := c.foreignKeys(ctx, shard)
	for _, fk := range keys {
		stays := staysSQL("t", fk.child)
		if stays == "" || !hasKey(fk.parent) {
			continue
		}
		if !isReadable(fk.child) || !isReadable(fk.parent) {
			c.add(shard, fk.child, "this role cannot see whether its rows refer to moving rows of "+fk.parent.Name,
				"make it the owner of both, free of row-level security")
			continue
		}
		query := rowQuery{leaves: fk.leaves, key: keySQL("p", fk.parent), join: fk.join, condition: stays}
		err := c.eachDeparting(ctx, shard, query, func(key, _ string) bool {
			c.add(shard, fk.child, fmt.Sprintf(
				"its local rows stay, and refer by %s to rows of %s that move, such as those of key %q",
				fk.name, fk.parent.Name, key),
				"give those rows the shard key of the rows that they refer to, or delete them")
			return true
		})
		if err != nil {
			return err
		}
	}
	return err
}

// rowHash is the same for equal rows p, whatever the order of their columns.
const rowHash = `encode(sha256(convert_to(to_jsonb(p.*)::text, 'UTF8')), 'hex')`

// checkReferents finds the departing rows that refer to a local row, which stays. On their new shard they would refer
// to nothing, or to a different row with the same key. That is allowed only if the new shard has an equal row, as it
// may for defaults that all shards share.
func (c *integrityCheck) checkReferents(ctx context.Context, shard *source.Shard) error {
	keys, err := c.foreignKeys(ctx, shard)
	for _, fk := range keys {
		stays := staysSQL("p", fk.parent)
		if stays == "" || fk.parent.Kind == schema.Reference || !hasKey(fk.child) || !isReadable(fk.child) {
			continue
		}
		// needed has, by destination, the hashes of the local rows that the departing rows refer to.
		needed := map[string]map[string]bool{}
		need := func(key, hash string) bool {
			if destination := c.destination(shard, key); c.placement.Owns(shard.Name, []byte(key)) {
				if needed[destination] == nil {
					needed[destination] = map[string]bool{}
				}
				needed[destination][hash] = true
			}
			return false
		}
		query := rowQuery{
			leaves: fk.leaves, key: keySQL("t", fk.child), value: rowHash, join: fk.join, condition: stays,
		}
		if err := c.eachDeparting(ctx, shard, query, need); err != nil {
			return err
		}
		for _, destination := range lists.Keys(needed) {
			if err := c.removePresent(ctx, c.shards[destination], fk.parent.Name, needed[destination]); err != nil {
				return err
			}
			if lacking := len(needed[destination]); lacking > 0 {
				c.add(shard, fk.child, fmt.Sprintf(
					"its moving rows refer by %s to %d local rows of %s, which stay and have no equal on %s",
					fk.name, lacking, fk.parent.Name, destination),
					"give those rows the shard key, or copy them there; "+
						"a table that all shards share is a reference table")
			}
		}
	}
	return err
}

// removePresent deletes from hashes those that are the rowHash of one of the shard's local rows.
func (c *integrityCheck) removePresent(
	ctx context.Context, shard *source.Shard, table string, hashes map[string]bool,
) error {
	shape := c.tables[shard.Name].shape(table)
	if shape == nil || staysSQL("p", shape) == "" {
		return nil
	}
	err := eachRange(ctx, shard, shape.Leaves, func(leaf source.Leaf, from, to string) (bool, error) {
		present, err := pg.Column[string](ctx, shard, fmt.Sprintf(
			`SELECT %s FROM ONLY %s p WHERE p.ctid >= $1::tid AND p.ctid < $2::tid AND %s`,
			rowHash, leaf.Name, staysSQL("p", shape)), from, to)
		for _, hash := range present {
			delete(hashes, hash)
		}
		return len(hashes) == 0, err
	})
	return blame.On("shard "+shard.Name, err)
}
