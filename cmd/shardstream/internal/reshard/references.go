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
	"github.com/shardstream/shardstream/schema"
)

// Replicas and the deletion of copies suspend foreign keys. So only the checks in this file notice a move that would
// separate a row from the one that it refers to.

// foreignKey joins two of a shard's tables, at least one of which has rows that can move.
type foreignKey struct {
	source.ForeignKey
	child, parent *relation
}

// foreignKeys lists a shard's foreign keys that a move could break.
func (c *integrityCheck) foreignKeys(ctx context.Context, shard *source.Shard) (keys []foreignKey, err error) {
	all, err := c.relationsOf(ctx, shard)
	if err != nil {
		return nil, err
	}
	byOID := lists.Group(all, func(r *relation) uint32 { return r.OID })
	found, err := source.ReadForeignKeys(ctx, shard)
	for _, key := range found {
		if byOID[key.Child] == nil || byOID[key.Parent] == nil {
			continue // the table is newer than the list, which the fingerprint will show
		}
		fk := foreignKey{key, byOID[key.Child][0], byOID[key.Parent][0]}
		if (fk.child.isKeyed() || fk.parent.isKeyed()) && !fk.staysInTenant() {
			keys = append(keys, fk)
		}
	}
	return keys, err
}

// staysInTenant tells whether the key equates the two tables' shard keys, so that both rows move together. Values that
// are equal and print differently, as numeric and citext allow, are different shard keys.
func (fk foreignKey) staysInTenant() bool {
	if !fk.child.isKeyed() || !fk.parent.isKeyed() {
		return false
	}
	i := slices.Index(fk.Columns, fk.child.shape.ShardKey)
	if i < 0 || fk.Referenced[i] != fk.parent.shape.ShardKey {
		return false
	}
	key := fk.parent.shape.Column(fk.Referenced[i]).Type.Name
	return key != "numeric" && !strings.HasSuffix(key, ".citext")
}

// query reads the child's rows t, joined to the rows p that they refer to. It is false, after reporting that, if the
// role cannot read both.
func (c *integrityCheck) query(shard *source.Shard, fk foreignKey, join string) (rowQuery, bool) {
	readable := fk.child.Readable && fk.parent.Readable
	if !readable {
		c.add(shard, fk.child.label(), precondition.MoveForeignKeys.Failed(
			fmt.Sprintf("this role cannot see whether the move separates its rows from those of %s that %s refers to",
				fk.parent.label(), fk.Name),
			"grant it SELECT on both, free of row-level security"))
	}
	return rowQuery{
		leaves: fk.Leaves, rowKey: fk.child.rowKey(),
		join: fmt.Sprintf("%s %s p ON %s", join, fk.ParentSQL, fk.MatchSQL("t", "p")),
	}, readable
}

const togetherFix = "move both tenants to the same shard in one move, change those rows, or drop the constraint"

// checkReferrers finds the rows that stay, and refer to one that departs.
func (c *integrityCheck) checkReferrers(ctx context.Context, shard *source.Shard) error {
	keys, err := c.foreignKeys(ctx, shard)
	for _, fk := range lists.Filter(keys, func(fk foreignKey) bool { return fk.parent.isKeyed() }) {
		query, readable := c.query(shard, fk, "JOIN")
		if !readable {
			continue
		}
		query.key, query.value = fk.parent.keySQL("p"), fk.child.keySQL("t")
		query.condition = query.key + " IS DISTINCT FROM " + query.value
		found, err := c.findRows(ctx, shard, query, func(g rowGroup) bool {
			return c.destinationOf(shard, g.Key) != "" && c.destinationOf(shard, g.Value) == ""
		})
		if err != nil {
			return err
		}
		if len(found) == 0 {
			continue
		}
		whose, fix := "local rows", "give those rows the shard key of the rows that they refer to, or delete them"
		switch {
		case found[0].Value != nil:
			whose, fix = fmt.Sprintf("rows of key %q", *found[0].Value), togetherFix
		case fk.child.shape == nil || fk.child.shape.LeftOut || fk.child.shape.Kind == schema.Reference:
			whose, fix = "rows", "give the table a shard key and capture it, delete them, or drop the constraint"
		}
		c.add(shard, fk.child.label(), precondition.MoveForeignKeys.Failed(fmt.Sprintf(
			"its %s stay, and refer by %s to rows of %s that move, such as those of key %q",
			whose, fk.Name, fk.parent.label(), *found[0].Key), "%s", fix), found...)
	}
	return err
}

// checkReferents finds the departing rows that refer to one which does not go with them.
func (c *integrityCheck) checkReferents(ctx context.Context, shard *source.Shard) error {
	keys, err := c.foreignKeys(ctx, shard)
	for _, fk := range lists.Filter(keys, func(fk foreignKey) bool { return fk.child.isKeyed() }) {
		query, readable := c.query(shard, fk, "JOIN")
		query.key = fk.child.keySQL("t")
		if readable && fk.parent.isKeyed() {
			if err := c.checkOtherTenants(ctx, shard, fk, query); err != nil {
				return err
			}
		}
		if readable && (!fk.parent.isKeyed() || fk.parent.shape.NullableKey()) {
			if err := c.checkSharedRows(ctx, shard, fk, query); err != nil {
				return err
			}
		}
	}
	return err
}

// checkOtherTenants finds the departing rows that refer to a row of a tenant which ends up elsewhere.
func (c *integrityCheck) checkOtherTenants(
	ctx context.Context, shard *source.Shard, fk foreignKey, query rowQuery,
) error {
	query.value = fk.parent.keySQL("p")
	query.condition = query.key + " <> " + query.value
	found, err := c.findRows(ctx, shard, query, func(g rowGroup) bool {
		return c.handsOver(shard, g.Key) && c.destinationOf(shard, g.Key) != c.destinationOf(shard, g.Value)
	})
	if len(found) > 0 {
		c.add(shard, fk.child.label(), precondition.MoveForeignKeys.Failed(fmt.Sprintf(
			"its moving rows of key %q refer by %s to rows of %s that do not go with them, such as those of key %q",
			*found[0].Key, fk.Name, fk.parent.label(), *found[0].Value), togetherFix), found...)
	}
	return err
}

// checkSharedRows finds the departing rows that refer to a row of no tenant, which stays. On their new shard they would
// refer to nothing, or to a different row with the same key. So the new shard must have an equal row, as it may for
// defaults that all shards share. A reference table's row is the same one wherever it has the key.
func (c *integrityCheck) checkSharedRows(
	ctx context.Context, shard *source.Shard, fk foreignKey, query rowQuery,
) error {
	kind, compared := "local rows", "to_jsonb(p.*)" // whatever the order of the columns
	fix := "give those rows the shard key, or copy them there; a table that all shards share is a reference table"
	if fk.parent.shape != nil && fk.parent.shape.Kind == schema.Reference {
		kind, fix = "rows", "copy them there, or set replicate: true"
		compared = "ROW(" + pg.IdentsOf("p", fk.Referenced) + ")"
	}
	query.value = `encode(sha256(convert_to(` + compared + `::text, 'UTF8')), 'hex')`
	query.condition = fk.parent.keySQL("p") + " IS NULL"
	// needed has, by destination and hash, a departing row for each row that is referred to.
	needed := map[string]map[string]rowGroup{}
	for _, name := range c.destinations(shard) {
		needed[name] = map[string]rowGroup{}
	}
	_, err := c.findRows(ctx, shard, query, func(g rowGroup) bool {
		if c.handsOver(shard, g.Key) {
			needed[c.destinationOf(shard, g.Key)][*g.Value] = g
		}
		return false
	})
	if err != nil {
		return err
	}
	return c.eachDestination(shard, func(peer *source.Shard) error {
		lacking := needed[peer.Name]
		if err := c.removePresent(ctx, peer, fk.parent.label(), query.value, lacking); err != nil || len(lacking) == 0 {
			return err
		}
		c.add(shard, fk.child.label(), precondition.MoveForeignKeys.Failed(fmt.Sprintf(
			"its moving rows refer by %s to %d %s of %s, which stay and have no equal on %s",
			fk.Name, len(lacking), kind, fk.parent.label(), peer.Name), "%s", fix),
			lists.Map(lists.Keys(lacking), func(hash string) rowGroup { return lacking[hash] })...)
		return nil
	})
}

// removePresent deletes from lacking the hashes of the shard's rows p that belong to no tenant.
func (c *integrityCheck) removePresent(
	ctx context.Context, shard *source.Shard, table, hashSQL string, lacking map[string]rowGroup,
) error {
	all, err := c.relationsOf(ctx, shard)
	i := slices.IndexFunc(all, func(r *relation) bool { return r.label() == table })
	if i < 0 || len(lacking) == 0 {
		return err
	}
	return eachRange(ctx, shard, all[i].Leaves, func(leaf source.Leaf, from, to string) (bool, error) {
		present, err := pg.Column[string](ctx, shard, fmt.Sprintf(
			`SELECT %s FROM ONLY %s p WHERE p.ctid >= $1::tid AND p.ctid < $2::tid AND %s IS NULL`,
			hashSQL, leaf.Name, all[i].keySQL("p")), from, to)
		for _, hash := range present {
			delete(lacking, hash)
		}
		return len(lacking) == 0, err
	})
}

// checkOrphans finds the rows on the shard's destinations that refer to nothing. A row that was written between the
// last check and its cutover can, and so can one that referred to a copy which its owner has since deleted.
func (c *integrityCheck) checkOrphans(ctx context.Context, shard *source.Shard) error {
	return c.eachDestination(shard, func(peer *source.Shard) error {
		return c.findOrphans(ctx, peer, func(fk foreignKey, key *string) bool {
			return c.destinationOf(shard, key) == peer.Name || fk.parent.isKeyed() && c.destinationOf(peer, key) == ""
		})
	})
}

// checkLeftOrphans runs once the shard's copies are deleted, and finds the rows that came to refer to one meanwhile.
func (c *integrityCheck) checkLeftOrphans(ctx context.Context, shard *source.Shard) error {
	return c.findOrphans(ctx, shard, func(fk foreignKey, _ *string) bool { return fk.parent.isKeyed() })
}

// findOrphans reports a shard's rows that refer to nothing, if the move can be the cause for a row with that key.
func (c *integrityCheck) findOrphans(
	ctx context.Context, shard *source.Shard, concerns func(fk foreignKey, key *string) bool,
) error {
	keys, err := c.foreignKeys(ctx, shard)
	for _, fk := range lists.Filter(keys, func(fk foreignKey) bool { return fk.Validated }) {
		query, readable := c.query(shard, fk, "LEFT JOIN")
		if !readable {
			continue
		}
		query.key, query.anyKey = fk.child.keySQL("t"), fk.parent.isKeyed()
		query.condition = "p.ctid IS NULL AND num_nulls(" + pg.IdentsOf("t", fk.Columns) + ") = 0"
		found, err := c.findRows(ctx, shard, query, func(g rowGroup) bool { return concerns(fk, g.Key) })
		if err != nil {
			return err
		}
		if len(found) > 0 {
			c.add(shard, fk.child.label(), precondition.MoveForeignKeys.Failed(
				fmt.Sprintf("its rows refer by %s to rows of %s that are not there", fk.Name, fk.parent.label()),
				"change or delete those rows, or add the ones that they refer to"), found...)
		}
	}
	return err
}
