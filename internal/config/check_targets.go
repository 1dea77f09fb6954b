package config

import (
	"cmp"

	"github.com/shardstream/shardstream/internal/lists"
)

func (c checker) checkSearch() {
	s, at := c.Search, path{"search"}
	if s == nil {
		return
	}
	if s.CloudID == "" {
		c.checkURL(at.key("url"), s.URL, "http://127.0.0.1:9200", "http", "https")
	} else if s.URL != "" {
		c.add(at.key("cloud_id"), "cannot be combined with url; keep one of them")
	}
	if s.APIKey != "" && s.Username != "" {
		c.add(at.key("api_key"), "cannot be combined with username; keep one of them")
	}
	if (s.Username == "") != (s.Password == "") {
		c.add(at, "username and password go together; give both or neither")
	}
	s.CAFile = c.resolvePath(s.CAFile)
}

func (c checker) checkAnalytics() {
	if a := c.Analytics; a != nil {
		c.checkURL(path{"analytics", "url"}, a.URL, "clickhouse://127.0.0.1:9000", "clickhouse", "tcp", "http", "https")
		a.PurgeEvery = cmp.Or(a.PurgeEvery, day) // a written duration is above zero
	}
}

func (c checker) checkTargetTables() {
	if s := c.Search; s != nil {
		s.Tables, s.patterns = splitTargetEntries(c, "search", "search", s.Tables, c.checkSearchTable)
	}
	if a := c.Analytics; a != nil {
		a.Tables, a.patterns = splitTargetEntries(c, "analytics", "copy", a.Tables, c.checkAnalyticsTable)
	}
}

// splitTargetEntries is splitEntries for a target, whose exact entries must name captured tables. check is given the
// captured table's entry, which is empty for a pattern. verb says what the target does with its tables.
func splitTargetEntries[T any](
	c checker, target, verb string, tables map[string]T, check func(at path, entry *T, source Table) (skip bool),
) (map[string]T, patterns[T]) {
	group := path{target, "tables"}
	if len(tables) == 0 {
		c.add(group, "is missing; list the tables to %s, like {orders: {}}", verb)
	}
	return splitEntries(c, group, tables, func(at path, name tableName, entry *T) (bool, error) {
		if name.isPattern() {
			return check(at, entry, Table{}), nil
		}
		canonical, err := c.ResolveTable(name.written)
		source, _ := c.Table(canonical)
		return check(at, entry, source), err
	})
}

func (c checker) checkSearchTable(at path, t *SearchTable, source Table) (skip bool) {
	c.checkColumns(at.key("columns"), t.Columns, source)
	c.checkWhere(at.key("where"), t.Where, source)
	c.checkMask(at.key("mask"), t.Mask)
	return t.Skip
}

func (c checker) checkAnalyticsTable(at path, t *AnalyticsTable, source Table) (skip bool) {
	c.checkColumns(at.key("columns"), t.Columns, source)
	c.checkWhere(at.key("where"), t.Where, source)
	c.checkMask(at.key("mask"), t.Mask)
	for i, expression := range t.OrderBy {
		c.require(at.key("order_by").index(i), expression, "name a column")
		c.checkExpression(at.key("order_by").index(i), expression, source)
	}
	c.checkExpression(at.key("partition_by"), t.PartitionBy, source)
	for _, column := range lists.Keys(t.Types) {
		c.require(at.key("types", column), t.Types[column], "name a ClickHouse type")
		c.checkNotExcluded(at.key("types", column), column, source)
	}
	return t.Skip
}
