package source

import (
	"context"
	"fmt"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

type typeEntry struct {
	OID  uint32
	Name string
	// Base is set for a domain, and Element for an array whose elements are separated by commas.
	Base, Element uint32
	Modifier      int32
	Labels        []string
	// Operators is the quoted schema of the type's own equality operator.
	Operators string
}

// Types is a part of pg_type, by OID.
type Types map[uint32]typeEntry

// ReadTypes reads the given types and all that they are built from.
func (s *Shard) ReadTypes(ctx context.Context, oids []uint32) (Types, error) {
	entries, err := pg.All[typeEntry](ctx, s.pool, `
		WITH RECURSIVE needed(oid) AS (
			SELECT unnest($1::oid[])
			UNION SELECT unnest(ARRAY[typbasetype, typelem]) FROM pg_type JOIN needed USING (oid))
		SELECT oid, CASE nspname WHEN 'pg_catalog' THEN typname::text ELSE nspname || '.' || typname END,
		       typbasetype,
		       CASE WHEN typoutput = 'array_out'::regproc AND typdelim = ',' THEN typelem ELSE 0 END, typtypmod,
		       (SELECT array_agg(concat_ws(':', e.oid, e.xmin, enumlabel) ORDER BY e.oid)
		        FROM pg_enum e WHERE enumtypid = t.oid),
		       coalesce((SELECT min(oprnamespace::regnamespace::text) FROM pg_operator
		                 WHERE oprname = '=' AND oprleft = t.oid AND oprright = t.oid), 'pg_catalog')
		FROM pg_type t JOIN needed USING (oid), LATERAL (SELECT nspname FROM pg_namespace WHERE oid = typnamespace) n`,
		oids)
	if err != nil {
		return nil, fmt.Errorf("read types: %w", err)
	}
	types := make(Types, len(entries))
	for _, entry := range entries {
		types[entry.OID] = entry
	}
	return types, nil
}

// Resolve returns a column's type, with each domain replaced by its base type, and the labels if it is an enum. A type
// that has since been dropped resolves to text.
func (types Types) Resolve(oid uint32, modifier int32) (schema.Type, []string) {
	entry, modifier := types.base(oid, modifier)
	if entry.Element == 0 {
		return schema.Type{Name: entry.Name, Modifier: modifier}, entry.Labels
	}
	element, modifier := types.base(entry.Element, modifier)
	return schema.Type{Name: element.Name, Modifier: modifier, Array: true}, element.Labels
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
