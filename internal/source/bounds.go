package source

import (
	"regexp"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/schema"
)

// Level is one step from a partitioned table down to a leaf.
type Level struct {
	Parent uint32 `json:"parent"`
	// Bound is the partition's, as pg_get_expr prints it.
	Bound string `json:"bound"`
	// Columns are the parent's partition key. There are none if it does not compare values in their types' own way.
	Columns []string `json:"columns,omitempty"`
}

// levelsSQL gives the Levels of the tables in an array of OIDs. pg_get_expr locks the table that it is given, so it
// gets none. A bound outside ASCII is left out unless it is sure to convert to UTF-8.
func levelsSQL(path string) string {
	return `(
		SELECT json_agg(json_build_object(
			'parent', inhparent::bigint,
			'bound', CASE WHEN current_setting('server_encoding') = 'UTF8' OR bound ~ '^[ -~]*$' THEN bound END,
			'columns', (
				SELECT CASE WHEN count(*) = partnatts THEN json_agg(attname ORDER BY n) END
				FROM generate_series(0, partnatts - 1) n
				JOIN pg_attribute ON attrelid = partrelid AND attnum = partattrs[n]
				WHERE (SELECT opcdefault FROM pg_opclass WHERE oid = partclass[n])
				  AND (SELECT collisdeterministic FROM pg_collation WHERE oid = partcollation[n]) IS NOT false)
			) ORDER BY depth)
		FROM unnest(` + path + `) WITH ORDINALITY level(oid, depth), LATERAL (
			SELECT inhparent, partrelid, partnatts, partattrs, partclass, partcollation,
			       pg_get_expr(relpartbound, 0) AS bound
			FROM pg_class k JOIN pg_inherits ON inhrelid = k.oid JOIN pg_partitioned_table ON partrelid = inhparent
			WHERE k.oid = level.oid OFFSET 0) step)`
}

// Region returns bounds that all of a leaf's rows meet. Other leaves' rows may meet them too, since it leaves out each
// level that a schema.Bound cannot stand for, such as a hash or a default partition.
func (s *Shape) Region(leaf Leaf) (region schema.Region) {
	for _, level := range leaf.Levels {
		if bound, ok := s.bound(level); ok {
			region = append(region, bound)
		}
	}
	return region
}

// Overlapping returns the OIDs of the leaves that could have a row in the regions.
func (s *Shape) Overlapping(regions schema.Regions) (oids []uint32) {
	if len(regions) == 0 {
		return LeafOIDs(s)
	}
	// taken has the bounds of each table's partitions. Its default partition has no row that meets one.
	taken := map[uint32][]schema.Bound{}
	for _, leaf := range s.Leaves {
		for _, level := range leaf.Levels {
			if bound, ok := s.bound(level); ok {
				taken[level.Parent] = append(taken[level.Parent], bound)
			}
		}
	}
	for _, leaf := range s.Leaves {
		own := s.Region(leaf)
		excludes := func(wanted schema.Bound) bool {
			return slices.ContainsFunc(own, wanted.Disjoint) || slices.ContainsFunc(leaf.Levels, func(l Level) bool {
				return l.Bound == "DEFAULT" && slices.ContainsFunc(taken[l.Parent], wanted.Same)
			})
		}
		if slices.ContainsFunc(regions, func(r schema.Region) bool { return !slices.ContainsFunc(r, excludes) }) {
			oids = append(oids, leaf.OID)
		}
	}
	return oids
}

// bound returns a level's bound, with no places. ok is false if the text of a row's key cannot decide it.
func (s *Shape) bound(level Level) (b schema.Bound, ok bool) {
	listable := true
	for _, name := range level.Columns {
		c := s.Column(name)
		if c == nil || c.Type.Array {
			return b, false
		}
		column := schema.BoundColumn{Name: name, Type: c.Type.Name}
		b.Columns = append(b.Columns, column)
		// Equal values of these types are printed alike.
		listable = listable && (column.IsInteger() || column.IsTemporal() || len(c.Labels) > 0 ||
			slices.Contains([]string{"uuid", "text", "varchar", "bool"}, column.Type))
	}
	lists := parseBound(level.Bound)
	switch {
	case len(b.Columns) == 0:
	case len(lists) == 1 && listable:
		b.In = listValues(b.Columns[0], lists[0])
		return b, len(b.In) > 0
	case len(lists) == 2:
		var fromOK, toOK bool
		b.From, fromOK = rangeEnd(b.Columns, lists[0], "MINVALUE")
		b.To, toOK = rangeEnd(b.Columns, lists[1], "MAXVALUE")
		return b, fromOK && toOK && len(b.From)+len(b.To) > 0
	}
	return b, false
}

// listValues leaves out NULL, which no column of a row key holds.
func listValues(column schema.BoundColumn, literals []string) (values []string) {
	for _, literal := range literals {
		switch {
		case literal == "NULL":
		case column.Type == "bool":
			values = append(values, literal[:1])
		default:
			values = append(values, unquote(literal))
		}
	}
	return values
}

// rangeEnd returns the values of one end of a range, up to the first MINVALUE. open is the word for no end.
func rangeEnd(columns []schema.BoundColumn, literals []string, open string) (values []string, ok bool) {
	if len(literals) != len(columns) {
		return nil, false
	}
	for i, literal := range literals {
		switch {
		case i == 0 && literal == open, i > 0 && literal == "MINVALUE":
			return values, true
		case strings.HasSuffix(literal, "VALUE") || !columns[i].CanEnd(unquote(literal)):
			return nil, false
		}
		values = append(values, unquote(literal))
	}
	return values, true
}

const (
	literalPattern = `'(?:[^']|'')*'|[^'(), ]+`
	listPattern    = `\(((?:` + literalPattern + `)(?:, (?:` + literalPattern + `))*)\)`
)

var (
	boundLiteral = regexp.MustCompile(literalPattern)
	boundSyntax  = regexp.MustCompile(`^FOR VALUES (?:IN ` + listPattern + `|FROM ` + listPattern + ` TO ` +
		listPattern + `)$`)
)

// parseBound returns the literals of a list, those of each end of a range, or nothing for any other bound.
func parseBound(text string) (lists [][]string) {
	for i, list := range boundSyntax.FindStringSubmatch(text) {
		if i > 0 && list != "" {
			lists = append(lists, boundLiteral.FindAllString(list, -1))
		}
	}
	return lists
}

func unquote(literal string) string {
	if !strings.HasPrefix(literal, "'") {
		return literal
	}
	return strings.ReplaceAll(literal[1:len(literal)-1], "''", "'")
}
