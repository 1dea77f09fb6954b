package childkey

import (
	_ "embed"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
)

//go:embed migration.sql
var migrationSQL string

// step is the migration of one table. Its exported methods are for the template, and return SQL.
type step struct {
	Table *table
	Links []*link
	// keyIdentity is set if the table needs a unique index that holds its shard key, for replica_identity: key.
	keyIdentity bool
}

// render fills in the template. A name could end a dollar quote, so the quotes get a tag that is in no name.
func render(steps []*step) (string, error) {
	migration, err := template.New("").Funcs(template.FuncMap{
		"literal": pg.Literal, "comment": strings.NewReplacer("\n", " ", "\r", " ").Replace,
		"fillTrigger": func() string { return fillTrigger },
	}).Parse(migrationSQL)
	if err != nil {
		return "", err
	}
	fill := func(function, statements string) (string, error) {
		var sql strings.Builder
		err := migration.Execute(&sql, map[string]any{"Steps": steps, "Function": function, "SQL": statements})
		return sql.String(), err
	}
	bare, err := fill("", "")
	if err != nil {
		return "", err
	}
	suffix := ""
	for strings.Contains(bare, "$function"+suffix) || strings.Contains(bare, "$sql"+suffix) {
		suffix += "_"
	}
	return fill("$function"+suffix+"$", "$sql"+suffix+"$")
}

func (s *step) Key() *column { return s.Table.key }

func (s *step) Title() string {
	return fmt.Sprintf("%s gets %s from %s", s.Table.name(), s.Key().Name, lists.Join(s.Links, ", or ", (*link).String))
}

var plainName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,39}$`)

// Named names an object of the migration after the table, in a way that no other table's can be.
func (s *step) Named(suffix ...any) string {
	base := s.Table.name()
	if !plainName.MatchString(base) {
		base = fmt.Sprintf("table_%08x", crc32.ChecksumIEEE([]byte(base)))
	}
	return base + "_" + fmt.Sprint(suffix...)
}

// Function names a function of the migration, in the table's schema.
func (s *step) Function(suffix ...any) string {
	return pg.Ident(s.Table.Schema) + "." + s.Named(suffix...)
}

// Locked is an array of the tables that get a column or a trigger.
func (s *step) Locked() string {
	names := append(lists.Map(s.Links, func(l *link) string { return l.ParentSQL }), s.Table.SQL)
	return "ARRAY[" + pg.Literals(names, ", ") + "]"
}

// KeyOf is the shard key that a row's parents give it.
func (s *step) KeyOf(row string) string {
	keys := lists.Join(s.Links, ", ", func(l *link) string {
		return fmt.Sprintf("(SELECT p.%s FROM %s p WHERE %s)", l.ParentKey(), l.ParentSQL, l.Join("p", row))
	})
	if len(s.Links) > 1 {
		return "coalesce(" + keys + ")"
	}
	return keys
}

// References is a row's foreign keys, as text that can be compared whatever their types.
func (s *step) References(row string) string {
	return "ROW(" + lists.Join(s.Links, ", ", func(l *link) string { return l.Columns(row) }) + ")::text"
}

// ReferringColumns lists the columns of the foreign keys.
func (s *step) ReferringColumns() string {
	names := lists.Union(lists.FlatMap(s.Links, func(l *link) []string { return l.Own }))
	return strings.Join(sqlNames(s.Table, "", names), ", ")
}

// HasParent is the condition that a row names a parent.
func (s *step) HasParent(row string) string {
	return lists.Join(s.Links, " OR ", func(l *link) string { return "ROW(" + l.Columns(row) + ") IS NOT NULL" })
}

// Deferrable tells whether a row may be written before its parent.
func (s *step) Deferrable() bool {
	return slices.ContainsFunc(s.Links, func(l *link) bool { return l.Deferrable })
}

// Index is the columns of the key's index, and Unique whether it is.
func (s *step) Index() string {
	columns := []string{s.Key().SQL}
	if s.Unique() {
		columns = append(columns, sqlNames(s.Table, "", s.Table.PrimaryKey)...)
	}
	return strings.Join(columns, ", ")
}

func (s *step) Unique() bool { return s.keyIdentity && s.Key().NotNull && len(s.Table.PrimaryKey) > 0 }

func (l *link) ParentKey() string { return l.parent.key.SQL }

// Required tells whether a row that names a missing parent is refused at once.
func (l *link) Required() bool { return l.Enforced && l.child.key.NotNull }

// Columns lists the foreign key's columns in a row of the child.
func (l *link) Columns(row string) string {
	return strings.Join(sqlNames(l.child, row+".", l.Own), ", ")
}

// Join is the condition that a row of the child refers to a row of the parent.
func (l *link) Join(parent, child string) string {
	return l.equal(sqlNames(l.parent, parent+".", l.Other), sqlNames(l.child, child+".", l.Own))
}

// SameParent is the condition that two rows of the parent are one.
func (l *link) SameParent(a, b string) string {
	return l.equal(sqlNames(l.parent, a+".", l.Other), sqlNames(l.parent, b+".", l.Other))
}

// Siblings is the condition that two rows of the child have the same parent.
func (l *link) Siblings(a, b string) string {
	return l.equal(sqlNames(l.child, a+".", l.Own), sqlNames(l.child, b+".", l.Own))
}

func (l *link) equal(left, right []string) string {
	for i := range left {
		left[i] += " " + l.Equals[i] + " " + right[i]
	}
	return strings.Join(left, " AND ")
}

func sqlNames(t *table, prefix string, names []string) []string {
	return lists.Map(names, func(name string) string { return prefix + t.column(name).SQL })
}
