package elastic

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

var rowsRejected = telemetry.Counter("search_rejected_total", "Rows that the search server rejected, and that became dead letters.", "table")

// letter is a dead letter of one view. It has the version of the rejected change, so that only a later one clears it.
type letter struct {
	managed.DeadLetter
	View string `json:"view"`
	// Row is the same in all generations of a view.
	Row string          `json:"row"`
	Own json.RawMessage `json:"_shardstream"`
}

// letterCache knows the rows that may have a letter, which spares every other row a delete.
type letterCache struct {
	rows map[letterKey]bool
	// overflowed is set when there are too many to remember.
	overflowed bool
}

type letterKey struct{ view, id string }

const maxCachedLetters = 50_000

func (c *letterCache) add(key letterKey) {
	if c.overflowed = c.overflowed || len(c.rows) >= maxCachedLetters; !c.overflowed {
		c.rows[key] = true
	}
}

func (c *letterCache) mayHave(view string) bool {
	for key := range c.rows {
		if key.view == view {
			return true
		}
	}
	return c.overflowed
}

func (t *Target) loadLetters(ctx context.Context) error {
	if t.letters.rows != nil {
		return nil
	}
	t.letters.rows = map[letterKey]bool{}
	return t.scan(ctx, t.names.letters(), nil, func(h *hit) error {
		var l letter
		if err := json.Unmarshal(h.Source, &l); err != nil {
			return unreadable(err)
		}
		if t.letters.add(letterKey{l.View, documentID(l.Identity)}); t.letters.overflowed {
			return errEnough
		}
		return nil
	})
}

// fileLetters writes the letters of the rejected rows, and clears those of the others.
func (t *Target) fileLetters(ctx context.Context, writes []write, rejected map[int]*failure) error {
	if err := t.loadLetters(ctx); err != nil {
		return err
	}
	outdated, err := t.removeRejected(ctx, writes, rejected)
	if err != nil {
		return err
	}
	w := t.newWriter(ctx)
	for number := range writes {
		row, refusal := &writes[number], rejected[number]
		key := letterKey{row.encoder.view, documentID(row.identity)}
		if outdated[number] || refusal == nil && !t.letters.overflowed && !t.letters.rows[key] {
			continue
		}
		a := action{index: writeAlias(t.names.letters()), id: hash(key.view + "\x00" + key.id), version: row.Version}
		if refusal == nil {
			w.delete(a)
			continue
		}
		w.put(a, newLetter(row, refusal))
		t.letters.add(key)
		rowsRejected.WithLabelValues(row.Table.Name).Inc()
	}
	result, err := w.finish()
	if err == nil && len(result.superseded) == 0 {
		t.forgetCleared(writes, rejected)
	}
	return cmp.Or(err, result.requireStored())
}

func (t *Target) forgetCleared(writes []write, rejected map[int]*failure) {
	for number := 0; number < len(writes) && len(t.letters.rows) > 0; number++ {
		if row := &writes[number]; rejected[number] == nil {
			delete(t.letters.rows, letterKey{row.encoder.view, documentID(row.identity)})
		}
	}
}

// removeRejected deletes the earlier documents of rejected rows. The server parses a document before it
// looks at the version, so only this shows which of them are replays that a later change has outdated.
func (t *Target) removeRejected(ctx context.Context, writes []write, rejected map[int]*failure) (outdated map[int]bool, err error) {
	w, numbers := t.newWriter(ctx), slices.Collect(maps.Keys(rejected))
	for _, number := range numbers {
		w.delete(writes[number].action())
	}
	result, err := w.finish()
	outdated = map[int]bool{}
	for _, i := range result.superseded {
		outdated[numbers[i]] = true
	}
	return outdated, cmp.Or(err, result.requireStored())
}

func newLetter(row *write, refusal *failure) letter {
	return letter{
		DeadLetter: managed.DeadLetter{
			Table: row.Table.Name, Source: row.Source, ShardKey: string(row.Key), Identity: row.identity,
			Reason: reason(row.encoder, refusal), At: time.Now().UTC(),
		},
		View: row.encoder.view,
		Row:  hash(string(schema.JoinKey(nil, row.Table.Name, row.identity))),
		Own:  append(appendOrigin(nil, row.Change), '}'),
	}
}

// reason has only the types of the server's errors and a column's name, because their text quotes values.
func reason(e *encoder, refusal *failure) string {
	if refusal.status == http.StatusRequestEntityTooLarge {
		return "the document is larger than the server takes: raise http.max_content_length or indexing_pressure.memory.limit, or store fewer columns"
	}
	var types []string
	for c := &refusal.cause; c != nil; c = c.CausedBy {
		types = append(types, c.Type)
	}
	text := strings.Join(types, ": ")
	// The field is named before any value is.
	if _, named, ok := strings.Cut(strings.Replace(refusal.Reason, `field="`, "field [", 1), "field ["); ok {
		named = named[:max(0, strings.IndexAny(named, `]".`))]
		if i := slices.IndexFunc(e.fields, func(f field) bool { return f.name == named }); i >= 0 {
			return fmt.Sprintf("column %q does not fit its mapping: %s", e.table.Columns[e.fields[i].place].Name, text)
		}
	}
	return text
}

// DeadLetters lists a row once, even if two generations have rejected it. A total in the thousands is an estimate.
func (t *Target) DeadLetters(ctx context.Context, limit int) (letters []managed.DeadLetter, total int, err error) {
	views, err := t.Views(ctx)
	if err != nil {
		return nil, 0, err
	}
	ids := []string{}
	for _, view := range views {
		ids = append(ids, view.ID())
	}
	query := object{"terms": object{"view": ids}}
	var last string
	more := false
	err = t.scan(ctx, t.names.letters(), object{"query": query, "sort": "row"}, func(h *hit) error {
		var l letter
		if err := json.Unmarshal(h.Source, &l); err != nil || l.Row == last {
			return unreadable(err)
		}
		if more = len(letters) >= limit; more {
			return errEnough
		}
		letters, last = append(letters, l.DeadLetter), l.Row
		return nil
	})
	if err != nil || !more {
		return letters, len(letters), err
	}
	var answer struct {
		Aggregations struct{ Rows struct{ Value int } }
	}
	err = t.client.call(ctx, request{method: http.MethodPost, path: "/" + t.names.letters() + "/_search?allow_partial_search_results=false", body: object{
		"size": 0, "query": query, "aggs": object{"rows": object{"cardinality": object{"field": "row", "precision_threshold": 40_000}}},
	}}, &answer)
	return letters, max(answer.Aggregations.Rows.Value, len(letters)+1), err
}

func (t *Target) dropLetters(ctx context.Context, view sink.View) error {
	return t.deleteAll(ctx, writeAlias(t.names.letters()), term("view", view.ID()), func(_ int, version int64) int64 { return version + 1 })
}
