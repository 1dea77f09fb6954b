package elastic

import (
	"strings"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
)

// regionsQuery finds every document in some regions, and as few others as the index's fields allow. The caller has to
// test each one's identity. It only rules documents out, so it also finds those that lack a field.
func (s *spec) regionsQuery(regions schema.Regions) object {
	return object{"bool": object{"should": lists.Map(regions, func(region schema.Region) object {
		return object{"bool": object{"must_not": append([]object{}, lists.FlatMap(region, s.outside)...)}}
	})}}
}

// outside gives queries for documents that do not meet a bound, by its first column.
func (s *spec) outside(bound schema.Bound) (queries []object) {
	c := bound.Columns[0]
	field, fieldType := fieldName(c.Name), defaultFieldType(schema.Type{Name: c.Type})
	if s.properties()[c.Name] != nil || s.Mappings["runtime"] != nil || c.Renamed {
		return nil // the user's field may hold anything
	}
	least, greatest := bound.From, bound.To
	for _, value := range bound.In {
		if least == nil || c.Compare(value, least[0]) < 0 {
			least = []string{value}
		}
		if greatest == nil || c.Compare(value, greatest[0]) > 0 {
			greatest = []string{value}
		}
	}
	if fieldType == "text" {
		field += ".keyword"
	}
	for operator, end := range map[string][]string{"lt": least, "gt": greatest} {
		if len(end) == 0 {
			continue
		}
		if comparison, ok := compareWith(c, operator, end[0]); ok {
			queries = append(queries, object{"range": object{field: comparison}})
		}
	}
	return queries
}

// compareWith gives the body of a range query. A time is widened to the millisecond that holds it.
func compareWith(c schema.BoundColumn, operator, value string) (comparison object, ok bool) {
	if !c.IsTemporal() {
		return object{operator: value}, c.Type != "bool"
	}
	layout := time.DateTime
	if c.Type == "date" {
		layout = time.DateOnly
	}
	at, err := time.Parse(layout, strings.TrimSuffix(value, "+00"))
	// Earlier times are left alone, since not every server takes a negative count.
	return object{operator: at.UnixMilli(), "format": "epoch_millis"}, err == nil && at.Year() >= 1970
}
