package index

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
)

// A key's entries are sorted by their positions. A position has, in this order, the row's sort key if the index is
// ordered, its table if the index has several, and its id. In an index that has neither, it is just the id.
//
// A store holds the sort key as the end of the entry's key. So one B-tree serves both writes and pages, and a change of
// a row's sort key is handled like a change of its key.
const (
	// SortMark comes between the two. No key contains it at the top level, because schema.JoinKey never puts '=' after
	// an unescaped backslash.
	SortMark = `\=`
	// MaxSortBytes is how much of a sort key counts. With a key and an id, that fits in a B-tree entry.
	MaxSortBytes = 1024

	// Each value of a sort key starts with hasValue, or is isNull, which sorts last as it does in Postgres.
	hasValue, isNull, pastAll = '1', '2', '3'

	endOfSort, endOfTable = "\x00", "\x01"
)

// IsOrdered tells whether the index has order_by.
func (d *Definition) IsOrdered() bool { return len(d.OrderBy) > 0 }

// SortsByID tells whether a position is just an id.
func (d *Definition) SortsByID() bool { return !d.IsOrdered() && len(d.From) == 0 }

// OwnerPrefix comes before the ids of a table's rows wherever they meet those of the index's other tables.
func (d *Definition) OwnerPrefix(table string) string {
	if len(d.From) == 0 {
		return ""
	}
	return table + endOfTable
}

// SplitOwner undoes the joining of OwnerPrefix and an id.
func (d *Definition) SplitOwner(owner string) (table, id string) {
	if len(d.From) == 0 {
		return d.View.Table, owner
	}
	table, id, _ = strings.Cut(owner, endOfTable)
	return table, id
}

// PositionOf gives a match's position.
func (d *Definition) PositionOf(m *Match) string {
	if d.SortsByID() {
		return m.ID
	}
	return m.Sort + endOfSort + d.OwnerPrefix(m.Table) + m.ID
}

// IsPosition tells whether some text has the shape of a position.
func (d *Definition) IsPosition(text string) bool {
	marks := 1
	if d.SortsByID() {
		marks = 0
	}
	return utf8.ValidString(text) && strings.Count(text, endOfSort) == marks
}

// OrderID is equal for generations whose positions can be compared.
func (d *Definition) OrderID() string {
	orders := lists.Map(d.Parts(), func(part config.IndexPart) []string {
		return append([]string{part.Table}, part.OrderBy...)
	})
	data, _ := json.Marshal([]any{orders, d.Forms.Order}) // strings cannot fail
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:3])
}

// Window is the positions from one up to another, which it does not include. An empty To is no bound.
type Window struct{ From, To string }

// Holds tells whether a position is in the window.
func (w Window) Holds(position string) bool {
	return position >= w.From && (w.To == "" || position < w.To)
}

// Within gives the part of the window that is also in another.
func (w Window) Within(other Window) Window {
	if w.To == "" || other.To != "" && other.To < w.To {
		w.To = other.To
	}
	return Window{max(w.From, other.From), w.To}
}

// Address is the primary key of an entry in a store.
type Address struct{ Key, ID string }

// Addresses gives a window as a range of the entries of this definition's table, under a stored key.
func (d *Definition) Addresses(key string, w Window) (from, to Address) {
	end := "\x01"
	if d.IsOrdered() {
		key, end = key+SortMark, string(pastAll)
	}
	address := func(position string) Address {
		sort, owner, _ := strings.Cut(position, endOfSort)
		prefix := d.OwnerPrefix(d.View.Table)
		switch id, own := strings.CutPrefix(owner, prefix); {
		case own:
			return Address{key + sort, id}
		case owner < prefix:
			return Address{key + sort, ""}
		}
		return Address{key + sort + "\x01", ""} // text has no NUL, so no key sorts between the two
	}
	if w.To == "" {
		w.To = end
	}
	return address(w.From), address(w.To)
}

// Range limits the first column of an index's order. Each bound is spelled as a caller gave it, or is nil.
type Range struct{ Gt, Gte, Lt, Lte, Prefix *string }

// Window gives the positions in the range. No range has a NULL. The server is as in form.Form.Read.
func (d *Definition) Window(ctx context.Context, server pg.Querier, r Range) (w Window, err error) {
	for _, bound := range []struct {
		name     string
		spelling *string
		// window is given the start that the sort keys with the bound's value share.
		window func(start string) Window
	}{
		{"gt", r.Gt, func(start string) Window { return Window{From: past(start)} }},
		{"gte", r.Gte, func(start string) Window { return Window{From: start} }},
		{"lt", r.Lt, func(start string) Window { return Window{To: start} }},
		{"lte", r.Lte, func(start string) Window { return Window{To: past(start)} }},
		{"prefix", r.Prefix, func(start string) Window { return Window{start, past(start)} }},
	} {
		if bound.spelling == nil {
			continue
		}
		start, err := d.sortKeyStart(ctx, server, *bound.spelling, bound.name == "prefix")
		if err != nil {
			return w, fmt.Errorf("%s: %w", bound.name, err)
		}
		w = w.Within(bound.window(start)).Within(Window{To: string(isNull)})
	}
	return w, nil
}

func (d *Definition) sortKeyStart(ctx context.Context, server pg.Querier, value string, isPrefix bool) (string, error) {
	f, start := d.Forms.Order[0], []byte{hasValue}
	if isPrefix && (!f.IsText() || f.Labels != nil) {
		return "", BadValue(fmt.Sprintf("column %q holds no text; use gte and lt", d.OrderBy[0]))
	}
	if err := f.Read(ctx, server, &value); err != nil {
		return "", explain(err, d.OrderBy[0])
	}
	known := true
	if isPrefix {
		start = f.AppendOrderedPrefix(start, []byte(value))
	} else {
		start, known = f.AppendOrdered(start, []byte(value))
	}
	switch {
	case !known:
		return "", BadValue(fmt.Sprintf("column %q has the labels %q", d.OrderBy[0], f.Labels))
	case len(start) > MaxSortBytes-utf8.UTFMax:
		return "", BadValue("it is longer than the 1,000 bytes by which an index sorts")
	}
	return string(start), nil
}

// past gives the least text that is greater than every text with a start.
func past(start string) string {
	start = strings.TrimRight(start, string(utf8.MaxRune))
	last, size := utf8.DecodeLastRuneInString(start)
	last++
	for utf16.IsSurrogate(last) {
		last++
	}
	return start[:len(start)-size] + string(last)
}
