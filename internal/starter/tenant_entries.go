package starter

import (
	"context"
	"maps"
	"slices"
)

// addTenants decides on the tables in the tenants' schemas, and on their namesakes in public.
// It gives the tables that are left to decide on.
func (d *decision) addTenants(ctx context.Context, f *fleet, n *tenants, tables []*table) (rest []*table) {
	var all []*tenantTable
	for _, relation := range slices.Sorted(maps.Keys(n.parts)) {
		t := &tenantTable{tenants: n, relation: relation}
		if i := slices.IndexFunc(tables, t.isNamesake); i >= 0 {
			t.public = tables[i]
		}
		all = append(all, t)
	}
	sampleEach(all, func(t *tenantTable) { t.sample(ctx, f) })
	n.ambiguous = slices.ContainsFunc(all, func(t *tenantTable) bool {
		return t.oftenCollides() && !isMigrations(t.relation)
	})
	d.note("Each tenant has a schema: %s.", some(slices.Sorted(maps.Keys(n.schemas))))
	if n.ambiguous {
		d.note("Each schema's tables are local tables of their own, because in %s %s.", some(n.doubled), whyColliding)
		d.patterns = append(d.patterns, &entry{name: n.glob + ".*", kind: local})
		for _, t := range all {
			d.entries = append(d.entries, t.separately())
		}
		return tables
	}
	d.patterns = append(d.patterns, &entry{name: "*", kind: inSchemas(n.glob)})
	rest = slices.Clone(tables)
	for _, t := range all {
		if keepsPublic := d.addTenantTable(t); !keepsPublic {
			rest = slices.DeleteFunc(rest, t.isNamesake)
		}
	}
	return rest
}

// tenantTable is a table that the tenants' schemas have.
type tenantTable struct {
	*tenants
	relation string
	// public is the table of that name in public, if there is one. It is often an empty template.
	public *table

	// collided are the tenants' copies that have one row key on two shards.
	collided []*table
	// rowsInTenants is looked for only if public has rows.
	rowsInPublic, rowsInTenants bool
}

func (t *tenantTable) isNamesake(other *table) bool {
	return other.schema == publicSchema && other.relation == t.relation
}

func (t *tenantTable) sample(ctx context.Context, f *fleet) {
	parts, probed := t.parts[t.relation], t.probed()
	collides := func(part *table) bool { return part.capturable() && f.overlapOf(ctx, part, "") >= doubtful }
	t.collided = filter(parts, func(part *table) bool { return slices.Contains(probed, part.schema) && collides(part) })
	t.rowsInPublic = t.public != nil && f.anyRows(ctx, t.public)
	t.rowsInTenants = t.rowsInPublic && f.anyRows(ctx, parts...)
}

// oftenCollides is false if the copies that collide are known, and few enough to get entries of their own.
func (t *tenantTable) oftenCollides() bool {
	return len(t.collided) > 0 && (len(t.doubled) > probedSchemas || 2*len(t.collided) > len(t.parts[t.relation]))
}

// addTenantTable tells whether the table's name is left for the table in public, which then needs its own entry.
func (d *decision) addTenantTable(t *tenantTable) (keepsPublic bool) {
	parts, name := t.parts[t.relation], exactName(publicSchema, t.relation)
	whole := &entry{name: name, kind: inSchemas(t.glob), implied: inSchemas(t.glob)}
	switch {
	case t.rowsInPublic && !t.rowsInTenants:
		d.note("The tenants' copies of %s are not captured, since they are empty.", t.relation)
		return true
	case isMigrations(t.relation) && t.oftenCollides():
		d.entries = append(d.entries, &entry{
			table: parts[0], name: name, kind: skip, why: "it only records migrations, and " + whyColliding,
		})
		return false
	case t.rowsInPublic && !isMigrations(t.relation):
		d.note("The rows of public.%s are not captured: the name stands for the tenants' tables. "+
			"Rename it to capture both.", t.relation)
	}
	fit := filter(parts, (*table).capturable)
	if len(fit) == 0 {
		whole.table = merged(t.relation, parts)
		d.entries = append(d.entries, whole)
		return false
	}
	whole.table = merged(t.relation, fit)
	d.entries = append(d.entries, whole)
	for _, part := range parts {
		e := &entry{table: part, name: exactName(part.schema, part.relation), kind: local, perTenant: true}
		switch {
		case !part.capturable():
			e.whole = whole
		case slices.Contains(t.collided, part):
			e.why = whyColliding
		default:
			continue
		}
		d.entries = append(d.entries, e)
	}
	return false
}

// separately is the entry that makes each tenant's copy a local table.
func (t *tenantTable) separately() *entry {
	parts := t.parts[t.relation]
	if fit := filter(parts, (*table).capturable); len(fit) > 0 {
		parts = fit // the entry is a pattern, so check lists the others and goes on
	}
	return &entry{
		table: merged(t.relation, parts), name: t.glob + "." + namePart(t.relation),
		kind: local, implied: local, perTenant: true,
	}
}
