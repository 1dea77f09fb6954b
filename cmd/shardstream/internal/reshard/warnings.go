package reshard

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

// This file has what a plan warns of: a move keeps these rows right, but the application has to change for it.

// warnOfUniqueness names the constraints that span tenants. Each shard enforces them only among its own rows.
func (p planner) warnOfUniqueness(ctx context.Context, shard *source.Shard) error {
	sequences, err := p.readSequences(ctx, shard)
	if err != nil {
		return err
	}
	constraints, err := p.acrossTenants(ctx, shard)
	for _, u := range constraints {
		shape := p.tables[shard.Name].shape(u.Table)
		// A plan requires that the shards' sequences for such a column give out different values.
		neverRepeats := func(column string) bool {
			return slices.ContainsFunc(sequences, func(s sequence) bool {
				return s.Unique && s.Table == u.Table && s.Column == column
			}) || shape.Column(column).Type.Name == "uuid" && slices.Equal(shape.PrimaryKey, []string{column})
		}
		switch {
		case slices.ContainsFunc(u.Equal, neverRepeats) || p.isClaimed(u):
		case u.Exclusion:
			p.warn("table %s: constraint %s lacks the shard key, so rows on different shards can come to conflict: "+
				"add %q WITH = to it, or keep the tenants that it spans on one shard", u.Table, u.Name, shape.ShardKey)
		default:
			p.warn("table %s: %s makes (%s) unique only within each shard, so tenants on different shards can come "+
				"to have duplicates: add %q to it if that is enough, or give the table a global index with "+
				"unique: true, and claim each value before writing it",
				u.Table, u.Name, strings.Join(u.Parts, ", "), shape.ShardKey)
		}
	}
	return err
}

// isClaimed tells whether a unique global index takes over from the constraint.
func (p planner) isClaimed(u source.UniqueConstraint) bool {
	for _, index := range p.config.GSI.Indexes {
		for _, part := range index.Parts() {
			read := lists.Union(u.Columns, lists.Keys(part.Where))
			if index.Unique && part.Table == u.Table && !u.Exclusion &&
				slices.Equal(lists.Union(part.Deciding()), read) {
				return true
			}
		}
	}
	return false
}

// warnOfDrawnKeys names the tables in which a shard makes up the key of a new tenant, which it may then not own.
func (p planner) warnOfDrawnKeys(ctx context.Context, shard *source.Shard) error {
	shapes := p.tables.copyableOn(shard.Name)
	drawn, err := pg.All[struct{ Table, Column, Default string }](ctx, shard, `
		SELECT t.name, t.key, expression
		FROM unnest($1::text[], $2::oid[], $3::text[]) t(name, oid, key)
		JOIN pg_attribute ON attrelid = t.oid AND attname = t.key::name JOIN pg_type y ON y.oid = atttypid
		LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum,
		coalesce(pg_get_expr(adbin, adrelid), pg_get_expr(typdefaultbin, 0),
		         'nextval(' || quote_literal(pg_get_serial_sequence(t.oid::regclass::text, t.key)) || ')') expression
		WHERE attgenerated = '' AND expression LIKE '%(%' AND expression NOT LIKE '%current_setting(%' ORDER BY 1`,
		namesOf(shapes), oidsOf(shapes), shardKeysOf(shapes))
	for _, key := range drawn {
		p.warn("table %s: a shard draws its shard key %q itself, so a sign-up gets NOT_OWNER whenever the placement "+
			"puts the new key elsewhere: draw the key first, with SELECT %s on one shard only, "+
			"then route it and insert it there", key.Table, key.Column, key.Default)
	}
	return err
}

// warnOfWhatStays names what a shard keeps, although only the application can know that no tenant needs it.
func (p planner) warnOfWhatStays(ctx context.Context, check *integrityCheck, shard *source.Shard) error {
	if len(check.destinations(shard)) == 0 {
		return nil
	}
	ledgers, err := p.findLedgers(ctx, shard)
	if err != nil {
		return err
	}
	_, others, err := check.sortUncaptured(ctx, shard)
	if err != nil {
		return err
	}
	names := slices.DeleteFunc(lists.Map(others, (*relation).label), func(name string) bool {
		return slices.ContainsFunc(ledgers, func(l ledger) bool { return l.name() == name })
	})
	if more := len(names) - maxExamples; more > 0 {
		names = append(names[:maxExamples], fmt.Sprintf("and %d more", more))
	}
	if len(names) > 0 {
		p.warn("shard %s: nothing ties these uncaptured tables to tenants, so they stay: %s",
			shard.Name, strings.Join(names, ", "))
	}
	used, err := hasLargeObjects(ctx, shard)
	if used {
		p.warn("shard %s: its large objects stay, and only columns of type oid or lo were searched for them",
			shard.Name)
	}
	return err
}

func (p planner) warnOfTriggers(ctx context.Context, shard *source.Shard) error {
	names, err := pg.Column[string](ctx, shard, `
		SELECT format('%I on %s', tgname, tgrelid::regclass) FROM pg_trigger
		WHERE tgrelid = ANY ($1) AND tgenabled IN ('A', 'R') AND tgname !~ 'shardstream_' ORDER BY 1`,
		oidsOf(p.tables.copyableOn(shard.Name)))
	for _, name := range names {
		p.warn("shard %s: trigger %s also fires on replicas, "+
			"so it will see each copied change as a delete and an insert", shard.Name, name)
	}
	return err
}
