package source

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

type typeEntry struct {
	OID  uint32
	Name string
	// Base is set for a domain, and Element for an array whose elements are separated by commas.
	Base, Element        uint32
	Modifier             int32
	Labels, SortedLabels []string
	// Operators is the quoted schema of the type's own equality operator.
	Operators string
	// Parts are the types that its values contain: an array's element, a range's bound, a multirange's range, or a
	// composite's attributes.
	Parts []uint32
	// Relation is a composite's row in pg_class, and Attributes its entry in Column.Nested.
	Relation   uint32
	Attributes string
}

// Types is a part of pg_type, by OID.
type Types map[uint32]typeEntry

// partsSQL gives typeEntry.Parts for the row t of pg_type.
const partsSQL = `array_remove(ARRAY[t.typelem], 0)
	|| array(SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid)
	|| array(SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid)
	|| array(SELECT atttypid FROM pg_attribute
	         WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)`

// ReadTypes reads the given types and all that they are built from.
func (s *Shard) ReadTypes(ctx context.Context, oids []uint32) (Types, error) {
	entries, err := pg.All[typeEntry](ctx, s.pool, `
		WITH RECURSIVE needed(oid) AS (
			SELECT unnest($1::oid[])
			UNION SELECT unnest(typbasetype || `+partsSQL+`) FROM pg_type t JOIN needed USING (oid))
		SELECT oid, CASE nspname WHEN 'pg_catalog' THEN typname::text ELSE nspname || '.' || typname END,
		       typbasetype,
		       CASE WHEN typoutput = 'array_out'::regproc AND typdelim = ',' THEN typelem ELSE 0 END, typtypmod,
		       (SELECT array_agg(concat_ws(':', e.oid, e.xmin, enumlabel) ORDER BY e.oid)
		        FROM pg_enum e WHERE enumtypid = t.oid),
		       (SELECT array_agg(enumlabel::text ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid),
		       coalesce((SELECT min(oprnamespace::regnamespace::text) FROM pg_operator
		                 WHERE oprname = '=' AND oprleft = t.oid AND oprright = t.oid), 'pg_catalog'),
		       `+partsSQL+`, typrelid,
		       (SELECT format('%s:%s/%s:%s', typrelid, max(attnum),
		                   string_agg(atttypid::text, ' ' ORDER BY attnum),
		                   string_agg(attname, ' ' ORDER BY attnum) FILTER (WHERE NOT attisdropped))
		        FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0)
		FROM pg_type t JOIN needed USING (oid), LATERAL (SELECT nspname FROM pg_namespace WHERE oid = typnamespace) n`,
		oids)
	if err != nil {
		return nil, fmt.Errorf("read types: %w", explainName(err))
	}
	types := make(Types, len(entries))
	for _, entry := range entries {
		types[entry.OID] = entry
	}
	return types, nil
}

// Resolve returns a column's type, with each domain replaced by its base type, and the labels if it is an enum or an
// array of one. A type that has since been dropped resolves to text.
func (types Types) Resolve(oid uint32, modifier int32) (schema.Type, []string) {
	entry, modifier := types.base(oid, modifier)
	if entry.Element == 0 {
		return schema.Type{Name: entry.Name, Modifier: modifier}, entry.Labels
	}
	element, modifier := types.base(entry.Element, modifier)
	return schema.Type{Name: element.Name, Modifier: modifier, Array: true}, element.Labels
}

// Has tells whether the type still exists.
func (types Types) Has(oid uint32) bool { return types[oid].OID != 0 }

// describe fills in what follows from the column's type.
func (types Types) describe(c *Column) {
	c.Type, c.Labels = types.Resolve(c.TypeOID, c.Modifier)
	c.Equals = types.equals(c.TypeOID)
	entry, _ := types.base(c.TypeOID, -1)
	c.sortedLabels = entry.SortedLabels
	if len(c.Labels) == 0 {
		types.addNested(c, c.TypeOID, map[uint32]bool{})
	}
}

// addNested adds to the column a type and all that it contains, apart from those that were added before.
func (types Types) addNested(c *Column, oid uint32, added map[uint32]bool) {
	entry, _ := types.base(oid, -1)
	if added[entry.OID] {
		return
	}
	added[entry.OID] = true
	c.Nested = append(c.Nested, entry.Labels...)
	if entry.Relation != 0 {
		c.Nested, c.composites = append(c.Nested, entry.Attributes), append(c.composites, entry.Relation)
	}
	for _, part := range entry.Parts {
		types.addNested(c, part, added)
	}
}

// splitPart splits an item of Column.Labels or Column.Nested. id and version tell one state of the item from another on
// the same server, and text is what a copy of the database has too.
func splitPart(part string) (id, version, text string) {
	id, rest, _ := strings.Cut(part, ":")
	version, text, _ = strings.Cut(rest, ":")
	return id, version, text
}

// PartNames lists the labels and the attributes' names in the column's type, sorted. Two shards can compare them.
func (c *Column) PartNames() []string {
	return lists.Union(lists.Map(slices.Concat(c.Labels, c.Nested), func(part string) string {
		_, _, text := splitPart(part)
		return text
	}))
}

// PrintsLike tells whether a stored value is still printed as it was when the column was in an earlier state, as far as
// the catalogue shows. A new label of the column's own enum is no change, since capture checks the labels of the rows
// that it publishes. It does not parse nested values, so there a new label counts: it may have had another name first.
// So does a change to or from citext, after which filters and hashes treat the same text differently.
func (c *Column) PrintsLike(old *Column) bool {
	sameState := func(a, b string) bool {
		idA, versionA, _ := splitPart(a)
		idB, versionB, _ := splitPart(b)
		return idA == idB && versionA == versionB
	}
	// A shape that an earlier release stored has no Nested.
	return (old.Type.Name == c.Type.Name && old.Type.Array == c.Type.Array || PrintAlike(old.Type, c.Type)) &&
		old.Type.IsCitext() == c.Type.IsCitext() && old.Type.MoneyDigits() == c.Type.MoneyDigits() &&
		!slices.ContainsFunc(old.Labels, func(label string) bool { return !slices.Contains(c.Labels, label) }) &&
		(old.Nested == nil || slices.EqualFunc(old.Nested, c.Nested, sameState))
}

// PrintAlike tells whether both types print their stored bytes as they are. A change from one to the other then alters
// no value unless it rewrites the table.
func PrintAlike(a, b schema.Type) bool {
	isText := func(t schema.Type) bool {
		return t.Name == "text" || t.Name == "varchar" || t.IsCitext()
	}
	return isText(a) && isText(b) && a.Array == b.Array
}

// labelsLostSince lists, sorted, the labels that an enum column had in or before an earlier state, and lacks now.
func (c *Column) labelsLostSince(old *Column) []string {
	kept := labelTexts(c.Labels)
	lost := lists.Filter(lists.Union(old.Retired, labelTexts(old.Labels)), func(label string) bool {
		return !slices.Contains(kept, label)
	})
	if len(kept) == 0 || len(lost) == 0 {
		return nil
	}
	return lost
}

// LabelWritten returns the transaction that added one of the column's Labels, or last renamed it.
func (c *Column) LabelWritten(label string) (xid uint32, known bool) {
	for _, part := range c.Labels {
		if _, xmin, text := splitPart(part); text == label {
			n, err := strconv.ParseUint(xmin, 10, 32)
			return uint32(n), err == nil
		}
	}
	return 0, false
}

func (types Types) equals(oid uint32) string {
	entry, _ := types.base(oid, -1)
	return "OPERATOR(" + entry.Operators + ".=)"
}

func (types Types) base(oid uint32, modifier int32) (typeEntry, int32) {
	entry, known := types[oid]
	switch {
	case !known:
		return typeEntry{Name: "text"}, -1
	case entry.Base != 0:
		return types.base(entry.Base, max(modifier, entry.Modifier))
	}
	return entry, modifier
}
