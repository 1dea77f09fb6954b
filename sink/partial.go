package sink

import (
	"encoding/json"
	"slices"

	"github.com/shardstream/shardstream/schema"
)

// An update of a KeyOnly table omits the large values that it did not change. Capture publishes it at once as a partial
// record, and the whole row a little later. A view that does not use those values applies both, and follows the partial
// progress records. Any other view applies only the whole row, and the real progress waits for that.

// usesAny tells whether the view stores or depends on any of the columns.
func (v View) usesAny(columns []string) bool {
	return slices.ContainsFunc(columns, func(column string) bool {
		return len(v.Columns) == 0 || slices.Contains(v.Columns, column)
	})
}

// omitted parses schema.HeaderOmitted. It keeps the last result, since the next record is likely to match.
func (v *views) omitted(header []byte) ([]string, error) {
	if string(header) != v.omittedHeader {
		var columns []string
		if json.Unmarshal(header, &columns) != nil || len(columns) == 0 {
			return nil, schema.ErrMalformed
		}
		v.omittedHeader, v.omittedColumns = string(header), columns
	}
	return v.omittedColumns, nil
}

// withholds tells whether a view is to do without a change that comes from an update which omitted some columns.
func (f feed) withholds(v *view, change *Change, omitted []string) bool {
	switch {
	case !v.usesAny(omitted):
		return false
	case change.After != nil:
		return !f.views.pace.TakesPartial
	case f.views.pace.ProvesAbsence:
		// The update gave the row another identity, under which this view cannot store it yet. So the old entry stays,
		// and holds the row's key until a backfill replaces it.
		f.Lose(v.id)
		f.batch.urgent = true
		return true
	}
	return false
}

// needsAny tells whether any view uses one of the columns, which are listed by table.
func (v *views) needsAny(columns map[string][]string) bool {
	for table, names := range columns {
		if slices.ContainsFunc(v.ofTable(table), func(view *view) bool { return view.usesAny(names) }) {
			return true
		}
	}
	return false
}
