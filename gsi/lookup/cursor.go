package lookup

import (
	"context"
	"encoding/base64"
	"strings"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/pg"
)

// A cursor is a format version and the position of the last entry given. So the next page starts in the right place
// whatever is written meanwhile, and even if that entry has gone.
//
// A row has the same position in every generation of an index that has the same order, so a cursor stays good through a
// rebuild. Unless positions are just ids, the cursor also names the order and the direction.

// maxPositionBytes leaves room for a table's name.
const maxPositionBytes = index.MaxSortBytes + index.MaxStoredBytes + 512

func (q *Query) cursorPrefix(d *index.Definition) string {
	switch {
	case d.SortsByID():
		return "1"
	case q.Order == Descending:
		return "2-" + d.OrderID()
	}
	return "2+" + d.OrderID()
}

func (q *Query) cursorAt(d *index.Definition, position string) string {
	return base64.RawURLEncoding.EncodeToString([]byte(q.cursorPrefix(d) + position))
}

// afterCursor gives the positions that follow the query's cursor, in its direction.
func (q *Query) afterCursor(d *index.Definition) (index.Window, error) {
	if q.Cursor == "" {
		return index.Window{}, nil
	}
	data, err := base64.RawURLEncoding.DecodeString(q.Cursor)
	position, ours := strings.CutPrefix(string(data), q.cursorPrefix(d))
	switch {
	case err != nil || !ours || len(position) > maxPositionBytes || !d.IsPosition(position):
		return index.Window{}, BadQuery("the cursor is not one that this API gave as next, for this index and order")
	case q.Order == Descending:
		return index.Window{To: position}, nil
	}
	return index.Window{From: position + "\x01"}, nil // an id has no NUL, so nothing sorts between the two
}

// request is a Query as one generation of an index reads it.
type request struct {
	// printed has the keys as index.Definition.Print gives them.
	printed [][]string
	// inRange has the positions that the query asks for, and page those of them that follow its cursor.
	inRange, page index.Window
}

// readFor takes a server as form.Form.Read does.
func (q *Query) readFor(ctx context.Context, server pg.Querier, d *index.Definition) (r request, err error) {
	if !d.IsOrdered() && (q.Order != "" || q.Range != Range{}) {
		return r, BadQueryf("index %s has no order_by, so it takes no order, range or prefix", d.View.Name)
	}
	if r.page, err = q.afterCursor(d); err != nil {
		return r, err
	}
	if r.printed, err = d.Print(ctx, server, q.Keys); err != nil || q.Range == (Range{}) {
		return r, err
	}
	r.inRange, err = d.Window(ctx, server, q.Range)
	r.page = r.page.Within(r.inRange)
	return r, err
}
