package starter

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
)

// kind is the part of an entry that says which shard owns a table's rows, as YAML text.
type kind string

const (
	local     kind = "local: true"
	reference kind = "reference: s1"
	skip      kind = "skip: true"
)

func shardedBy(column string) kind { return kind("shard_key: " + value(column)) }
func inSchemas(glob string) kind   { return kind("schemas: " + value(glob)) }

// entry is what the file says of a table.
type entry struct {
	table *table
	// name is the key under tables. It is a pattern if each tenant's copy is a table of its own.
	name string
	// kind is what the table needs, and implied is what the file's patterns would give it. See isNeeded.
	kind, implied kind
	shardKey      string
	secrets       secrets
	// why is the reason for the kind, printed as a comment.
	why string
	// keyIdentity is set for replica_identity: key. whyKey is why the table has that, or should have.
	keyIdentity bool
	whyKey      string
	// perTenant is set if each tenant's copy is a table of its own. An index on it would cover only one tenant.
	perTenant bool
	// allTenants is set if this entry is for one tenant's copy that cannot be captured. It is the entry of the others.
	allTenants *entry
}

// isNeeded tells whether the patterns alone would get the table wrong.
func (e *entry) isNeeded() bool {
	return e.kind != e.implied || e.secrets.option() != "" || e.keyIdentity
}

// decision is all that the file says of the tables.
type decision struct {
	// patterns are entries with no table.
	patterns, entries []*entry
	indexes           []index
	notes             []string
}

func (d *decision) note(format string, args ...any) {
	d.notes = append(d.notes, fmt.Sprintf(format, args...))
}

// decide chooses the shard key, each table's entry and the indexes. A shardKey of "" is guessed.
func decide(ctx context.Context, f *fleet, found *survey, shardKey string) (*decision, error) {
	d, tables := &decision{}, found.tables
	if found.tenants != nil {
		tables = d.addTenants(ctx, f, found.tenants, tables)
	}
	sampleEach(lists.Filter(tables, (*table).capturable), func(t *table) { t.content = f.compare(ctx, t) })
	key := &candidate{}
	switch {
	case shardKey != "":
		key = newCandidate(tables, shardKey)
		if key.named == 0 {
			return nil, blame.Usagef("no table has the column %q: correct --shard-key", shardKey)
		}
	case found.tenants == nil:
		ranked := f.rank(ctx, tables)
		d.notes = explain(ranked, len(tables))
		if len(ranked) > 0 {
			key = ranked[0]
		}
	}
	if err := d.addTables(ctx, f, tables, key, found.tenants); err != nil {
		return nil, err
	}
	for _, e := range lists.Filter(d.entries, func(e *entry) bool { return e.kind != skip }) {
		e.secrets = findSecrets(e.table, e.shardKey)
	}
	if !slices.ContainsFunc(d.entries, func(e *entry) bool { return e.table.capturable() }) {
		first := d.entries[0].table
		return nil, fmt.Errorf("no table can be captured; for one, %s: %s", first.name(), first.problem())
	}
	if err := d.addUniqueIndexes(ctx, f); err != nil {
		return nil, err
	}
	d.indexes = suggestIndexes(d.indexes, d.entries, key)
	return d, d.chooseIdentities(ctx, f)
}

// addTables decides on the tables outside the tenants' schemas, and adds a pattern for each of their schemas.
func (d *decision) addTables(ctx context.Context, f *fleet, tables []*table, key *candidate, n *tenants) error {
	entries := lists.Map(tables, func(t *table) *entry {
		return &entry{table: t, name: exactName(t.schema, t.relation), kind: local, implied: local}
	})
	keyed := lists.Filter(entries, func(e *entry) bool { return key.keys[e.table] != "" && e.table.capturable() })
	suitsMost, err := d.assignShardKeys(ctx, f, keyed, key)
	if err != nil {
		return err
	}
	general := local
	if len(keyed) > 0 && suitsMost {
		general = shardedBy(key.name)
	}
	d.findReferences(entries, key, n != nil && len(n.doubled) < len(n.schemas))
	var schemas []string
	for _, e := range entries {
		if n != nil && !n.ambiguous && e.table.schema == publicSchema {
			e.implied = inSchemas(n.glob)
			continue
		}
		if e.table.has(key.name) {
			e.implied = general
		}
		schemas = append(schemas, e.table.schema)
	}
	for _, name := range schemaPatterns(schemas, n != nil) {
		d.patterns = append(d.patterns, &entry{name: name, kind: general})
	}
	d.entries = append(d.entries, entries...)
	return nil
}

// schemaPatterns gives each schema its own pattern, so that a schema that is created later is not captured by surprise.
// Many schemas get the one pattern *.* instead. That is not possible beside tenants' schemas, where only a pattern that
// names a schema keeps it from being taken for a tenant's.
func schemaPatterns(schemas []string, besideTenants bool) []string {
	const many = 8
	patterns := lists.Union(lists.Map(schemas, func(schema string) string { return inSchema(schema, "*") }))
	if len(patterns) > many && !besideTenants {
		return []string{"*.*"}
	}
	return patterns
}
