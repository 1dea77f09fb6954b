package starter

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
)

// addTenants adds entries for the tables in the tenants' schemas. Such an entry takes over the name of a table in
// public that is called the same. It returns the tables that still need an entry.
func (d *decision) addTenants(ctx context.Context, f *fleet, n *tenants, tables []*table) (rest []*table) {
	var all []*tenantTable
	for _, relation := range lists.Keys(n.parts) {
		t := &tenantTable{tenants: n, relation: relation}
		if i := slices.IndexFunc(tables, t.isNamesake); i >= 0 {
			t.public = tables[i]
		}
		all = append(all, t)
	}
	sampleEach(all, func(t *tenantTable) { t.sample(ctx, f) })
	n.ambiguous = slices.ContainsFunc(all, func(t *tenantTable) bool {
		return t.oftenCollides() && !IsMigrations(t.relation)
	})
	d.note("Each tenant has a schema: %s.", lists.Abridged(lists.Keys(n.schemas)))
	if n.ambiguous {
		d.note("Each schema's tables are local tables of their own, because in %s %s.",
			lists.Abridged(n.doubled), whyColliding)
		d.patterns = append(d.patterns, &entry{name: n.glob + ".*", kind: local})
		d.entries = append(d.entries, lists.Map(all, (*tenantTable).separately)...)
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
	t.collided = lists.Filter(parts, func(part *table) bool {
		return slices.Contains(probed, part.schema) && part.capturable() && f.overlapOf(ctx, part, "") >= doubtful
	})
	t.rowsInPublic = t.public != nil && f.anyRows(ctx, t.public)
	t.rowsInTenants = t.rowsInPublic && f.anyRows(ctx, parts...)
}

// oftenCollides tells whether collisions are the rule for this table. They are not if every schema was probed and at
// most half collide, since each of those can then have an entry of its own.
func (t *tenantTable) oftenCollides() bool {
	return len(t.collided) > 0 && (len(t.doubled) > probedSchemas || 2*len(t.collided) > len(t.parts[t.relation]))
}

// addTenantTable adds the entries for one table of the tenants. It returns true if it leaves the table's name to the
// table in public, which then needs its own entry.
func (d *decision) addTenantTable(t *tenantTable) (keepsPublic bool) {
	parts, name := t.parts[t.relation], exactName(publicSchema, t.relation)
	switch {
	case t.rowsInPublic && !t.rowsInTenants:
		d.note("The tenants' copies of %s are not captured, since they are empty.", t.relation)
		return true
	case IsMigrations(t.relation) && t.oftenCollides():
		d.entries = append(d.entries, &entry{
			table: parts[0], name: name, kind: skip, why: "it only records migrations, and " + whyColliding,
		})
		return false
	case t.rowsInPublic && !IsMigrations(t.relation):
		d.note("The rows of public.%s are not captured: the name stands for the tenants' tables. "+
			"Rename it to capture both.", t.relation)
	}
	all := &entry{table: t.merged(), name: name, kind: inSchemas(t.glob), implied: inSchemas(t.glob)}
	d.entries = append(d.entries, all)
	if !all.table.capturable() {
		return false
	}
	for _, part := range parts {
		e := &entry{table: part, name: exactName(part.schema, part.relation), kind: local, perTenant: true}
		switch {
		case !part.capturable():
			e.allTenants = all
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
	return &entry{
		table: t.merged(), name: t.glob + "." + namePart(t.relation), kind: local, implied: local, perTenant: true,
	}
}

// merged joins the tenants' copies into one table, under the name that they share in the file. It leaves out the copies
// that cannot be captured, unless that is all of them, so that one broken tenant does not hold back the others.
func (t *tenantTable) merged() *table {
	parts := t.parts[t.relation]
	if capturable := lists.Filter(parts, (*table).capturable); len(capturable) > 0 {
		parts = capturable
	}
	copies := lists.FlatMap(parts, func(part *table) []tableCopy { return part.copies })
	return &table{schema: publicSchema, relation: t.relation, copies: copies}
}
