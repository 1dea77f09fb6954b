package source

import (
	"slices"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/precondition"
)

// denial is what the role may not do with a captured table, or with one of its partitions. Both matter, since a
// backfill reads each partition, and a read by key goes through the table.
type denial struct {
	OID uint32 `json:"oid"`
	// Name is qualified, and it and Schema are quoted.
	Name      string `json:"name"`
	Schema    string `json:"schema"`
	Partition bool   `json:"partition"`
	// Foreign is set if the role does not own it, and Secured if row-level security applies to the role.
	Foreign bool `json:"foreign"`
	Secured bool `json:"secured"`
	// Unreadable is set if the role lacks SELECT on it, and Unreachable if it lacks USAGE on its schema.
	Unreadable  bool `json:"unreadable"`
	Unreachable bool `json:"unreachable"`
}

// denials has the table's own denial first, if there is one.
type denials []denial

// denialsSQL selects, as JSON, the denials of a table's OID and an array of its leaves' OIDs.
func denialsSQL(root, leaves string) string {
	return `(
		SELECT json_agg(d ORDER BY partition, name) FROM (
			SELECT k.oid::bigint, k.oid::regclass::text AS name, k.relnamespace::regnamespace AS schema,
			       k.oid <> ` + root + ` AS partition, NOT pg_has_role(k.relowner, 'USAGE') AS foreign,
			       row_security_active(k.oid) AS secured, NOT has_table_privilege(k.oid, 'SELECT') AS unreadable,
			       NOT has_schema_privilege(k.relnamespace, 'USAGE') AS unreachable
			FROM pg_class k WHERE k.oid = ANY (` + root + ` || ` + leaves + `)) d
		WHERE d.foreign OR secured OR unreadable OR unreachable)`
}

// RequireReadable fails if the role could not read every row of the leaves.
func (s *Shape) RequireReadable() error {
	denied := lists.Filter(s.facts.Denials, func(d denial) bool {
		return (d.Secured || d.Unreadable || d.Unreachable) && slices.Contains(LeafOIDs(s), d.OID)
	})
	if found := denials(denied).failures(s.Qualified()); len(found) > 0 {
		return found[0]
	}
	return nil
}

// failures explains the denials of the table with this qualified name.
func (all denials) failures(table string) (found precondition.Failures) {
	foreignTable := slices.ContainsFunc(all, func(d denial) bool { return d.Foreign && !d.Partition })
	found.Add(precondition.TableOwned, foreignTable,
		"this role does not own it", "connect as its owner, or GRANT the owner's role to this one")
	for _, d := range all {
		what, rows := "it", "rows"
		if d.Partition {
			what, rows = "partition "+d.Name, "rows of partition "+d.Name
		}
		found.Add(precondition.TableOwned, d.Foreign && !foreignTable,
			"this role does not own "+what, "ALTER TABLE %s OWNER TO the owner of %s", d.Name, table)
		found.Add(precondition.TableUnsecured, d.Secured, "row-level security hides "+rows+" from this role",
			"give the role BYPASSRLS, or ALTER TABLE %s NO FORCE ROW LEVEL SECURITY", d.Name)
		// Becoming the owner brings the right to read with it.
		found.Add(precondition.TableReadable, d.Unreadable && !d.Foreign,
			"this role may not read "+what, "GRANT SELECT ON %s TO the role", d.Name)
		found.Add(precondition.TableReadable, d.Unreachable,
			"this role may not use schema "+d.Schema, "GRANT USAGE ON SCHEMA %s TO the role", d.Schema)
	}
	return slices.Compact(found)
}
