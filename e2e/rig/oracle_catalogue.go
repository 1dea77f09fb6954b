package rig

import (
	"slices"
	"sync"
)

// relation is a table as one shard's catalogue has it.
type relation struct {
	OID          uint32
	Schema, Name string
	// Matchable is false for a table that patterns leave alone.
	Matchable bool
	// Key is the row key. It is empty for a table that has none.
	Key     []string
	Columns []column
}

type column struct {
	Number int
	// Type is as pg_type names it: the base of a domain, or the element of an array.
	Name, Type string
	// Composite is set for a row type, whose values the targets hold as Postgres prints them.
	Composite bool
	// names has the present name, and the former ones that no other column has taken.
	names []string
}

// selected is the column as an item of a select list.
func (c column) selected() string {
	if c.Composite {
		return quoted(c.Name) + "::text"
	}
	return quoted(c.Name)
}

// among tells whether a list from the configuration names the column.
func (c column) among(list ...string) bool {
	return slices.ContainsFunc(c.names, func(name string) bool { return slices.Contains(list, name) })
}

// find returns the present name of the column that the configuration knows by this name, or "".
func (rel *relation) find(name string) string {
	for _, c := range rel.Columns {
		if c.among(name) {
			return c.Name
		}
	}
	return ""
}

const relationsSQL = `
	WITH RECURSIVE tables AS (
		SELECT c.oid, nspname, relname,
		       NOT relispartition AND relpersistence = 'p' AND relreplident <> 'n' AND pg_has_role(relowner, 'USAGE')
		       AND NOT EXISTS (SELECT FROM pg_depend
		                       WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
		       AS matchable
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relkind IN ('r', 'p') AND nspname !~ '^(pg_|information_schema$|shardstream_)'),
	attributes AS (
		SELECT attrelid, attnum, attname, atttypid AS type FROM pg_attribute JOIN tables ON oid = attrelid
		WHERE attnum > 0 AND NOT attisdropped
		  AND (attgenerated = '' OR attgenerated = 's' AND current_setting('server_version_num')::int >= 180000)
		UNION ALL
		SELECT attrelid, attnum, attname, greatest(typbasetype, typelem)
		FROM attributes JOIN pg_type ON oid = type WHERE typtype = 'd' OR typcategory = 'A'),
	columns AS (
		SELECT attrelid AS oid,
		       json_agg(json_build_object('number', attnum, 'name', attname, 'type', typname,
		                                  'composite', typtype = 'c')
		                ORDER BY attnum) AS columns
		FROM attributes JOIN pg_type ON oid = type WHERE typtype <> 'd' AND typcategory <> 'A' GROUP BY attrelid)
	SELECT json_build_object('oid', t.oid::bigint, 'schema', nspname, 'name', relname, 'matchable', matchable,
		'columns', columns, 'key', (
		SELECT names FROM pg_index, LATERAL (
			SELECT array_agg(attname ORDER BY place) AS names, bool_and(attnotnull) AS required
			FROM unnest(indkey) WITH ORDINALITY k(number, place)
			JOIN pg_attribute ON attrelid = indrelid AND attnum = number
			WHERE place <= indnkeyatts) parts
		WHERE indrelid = t.oid AND indisunique AND indisvalid AND indimmediate AND required
		  AND indpred IS NULL AND indexprs IS NULL
		ORDER BY indisprimary DESC, indnkeyatts, names LIMIT 1))
	FROM tables t JOIN columns USING (oid)`

// history has the earlier definitions of each table of a database, by OID and oldest first.
type history struct {
	mu       sync.Mutex
	looks    map[uint32][]*relation
	restored bool
}

// RememberNames lets the oracle follow the present tables and columns through renames, of which the catalogue keeps
// no trace. Exec does it by itself, so only a test that renames through the Pool needs to.
func (d *Database) RememberNames() {
	d.t.Helper()
	relations := d.relations()
	d.history.mu.Lock()
	defer d.history.mu.Unlock()
	if d.history.looks == nil {
		d.history.looks = map[uint32][]*relation{}
	}
	for _, rel := range relations {
		d.history.looks[rel.OID] = append(d.history.looks[rel.OID], rel)
	}
}

func (h *history) of(rel *relation) []*relation {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, looks := range h.looks {
		if last := looks[len(looks)-1]; h.restored && last.Schema == rel.Schema && last.Name == rel.Name {
			return looks
		}
	}
	return h.looks[rel.OID]
}

// NoteRestore says that the database was restored from a dump, so that its tables are known by name and not by OID.
func (d *Database) NoteRestore() {
	d.history.mu.Lock()
	defer d.history.mu.Unlock()
	d.history.restored = true
}

// relations reads all the tables of the database in one query.
func (d *Database) relations() []*relation {
	d.t.Helper()
	relations := Column[*relation](d, relationsSQL)
	for _, rel := range relations {
		for i, c := range rel.Columns {
			rel.Columns[i].names = []string{c.Name}
		}
		for _, earlier := range slices.Backward(d.history.of(rel)) {
			rel.addFormerNames(earlier)
		}
	}
	return relations
}

func (rel *relation) addFormerNames(earlier *relation) {
	for _, old := range earlier.Columns {
		i := slices.IndexFunc(rel.Columns, func(c column) bool { return c.Number == old.Number })
		if i >= 0 && rel.find(old.Name) == "" {
			rel.Columns[i].names = append(rel.Columns[i].names, old.Name)
		}
	}
}
