package reshard

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// Replicas and the clean-up suspend foreign keys, so nothing else would notice a move that parts a row from the
// one that it refers to.

// foreignKey joins two captured tables on one shard.
type foreignKey struct {
	name          string
	child, parent *source.Shape
	// leaves are the child's that it covers, and join brings in the parent's row p for the child's row t.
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

// foreignKeys leaves out those that match the two shard keys, since both rows are then one tenant's.
func (d *departure) foreignKeys(ctx context.Context, shard *source.Shard) (keys []foreignKey, err error) {
	byOID := map[uint32]*source.Shape{}
	for _, shape := range d.tables[shard.Name].all() {
		if !d.isLeft(shape) {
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

// staysSQL is true of the rows that no move takes from their shard. It is empty if the table can have none.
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
func (d *departure) checkReferrers(ctx context.Context, shard *source.Shard) error {
	keys, err := d.foreignKeys(ctx, shard)
	for _, fk := range keys {
		stays := staysSQL("t", fk.child)
		if stays == "" || !hasKey(fk.parent) {
			continue
		}
		const fix = "give those rows the shard key of the rows that they refer to, or delete them"
		if !isReadable(fk.child) || !isReadable(fk.parent) {
			d.add(shard, fk.child, "this role cannot see whether its rows refer to moving rows of "+fk.parent.Name,
				"make it the owner of both, free of row-level security")
			continue
		}
		key, found, err := d.findKey(ctx, shard, fk.leaves, keySQL("p", fk.parent), fk.join, stays)
		if err != nil {
			return err
		}
		if found {
			d.add(shard, fk.child, fmt.Sprintf(
				"its local rows stay, and refer by %s to rows of %s that move, such as those of key %q",
				fk.name, fk.parent.Name, key), fix)
		}
	}
	return err
}

// rowSum is alike for equal rows p, whatever the order of their columns.
const rowSum = `encode(sha256(convert_to(to_jsonb(p.*)::text, 'UTF8')), 'hex')`

// checkReferents finds the departing rows that refer to a local one. On their new shard they would refer to nothing,
// or to another row with the same key, unless it has an equal row, as it may of defaults that all shards share.
func (d *departure) checkReferents(ctx context.Context, shard *source.Shard) error {
	keys, err := d.foreignKeys(ctx, shard)
	for _, fk := range keys {
		stays := staysSQL("p", fk.parent)
		if stays == "" || fk.parent.Kind == schema.Reference || !hasKey(fk.child) || !isReadable(fk.child) {
			continue
		}
		needed := map[string]map[string]bool{}
		note := func(key, sum string) bool {
			if taker := d.taker(shard, key); d.placement.Owns(shard.Name, []byte(key)) {
				if needed[taker] == nil {
					needed[taker] = map[string]bool{}
				}
				needed[taker][sum] = true
			}
			return true
		}
		err := d.eachDeparting(ctx, shard, fk.leaves, keySQL("t", fk.child), rowSum, fk.join, stays, note)
		if err != nil {
			return err
		}
		for _, taker := range slices.Sorted(maps.Keys(needed)) {
			if err := d.strikePresent(ctx, d.shards[taker], fk.parent.Name, needed[taker]); err != nil {
				return err
			}
			if lacking := len(needed[taker]); lacking > 0 {
				d.add(shard, fk.child, fmt.Sprintf(
					"its moving rows refer by %s to %d local rows of %s, which stay and have no equal on %s",
					fk.name, lacking, fk.parent.Name, taker),
					"give those rows the shard key, or copy them there; "+
						"a table that all shards share is a reference table")
			}
		}
	}
	return err
}

// strikePresent removes from some sums those of the local rows that a shard has.
func (d *departure) strikePresent(ctx context.Context, shard *source.Shard, table string, sums map[string]bool) error {
	shape := d.tables[shard.Name].shape(table)
	if shape == nil || staysSQL("p", shape) == "" {
		return nil
	}
	for _, leaf := range shape.Leaves {
		ranges, err := pageRanges(ctx, shard, leaf)
		for i := 0; err == nil && i < len(ranges) && len(sums) > 0; i++ {
			var present []string
			present, err = pg.Column[string](ctx, shard, fmt.Sprintf(
				`SELECT %s FROM ONLY %s p WHERE p.ctid >= $1::tid AND p.ctid < $2::tid AND %s`,
				rowSum, leaf.Name, staysSQL("p", shape)), ranges[i]...)
			for _, sum := range present {
				delete(sums, sum)
			}
		}
		if err != nil {
			return fmt.Errorf("shard %s: %w", shard.Name, err)
		}
	}
	return nil
}
