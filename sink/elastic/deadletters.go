package elastic

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

var rowsRejected = telemetry.Counter("search_rejected_total",
	"Rows that the search server rejected, and that became dead letters.", "table")

// deadLetter is a document of the dead-letter index. Its external version is that of the rejected change, so only a
// later change of the row can delete it.
type deadLetter struct {
	managed.DeadLetter
	View string `json:"view"`
	// Row identifies the row regardless of the view's generation, so that a listing can show it once.
	Row      string          `json:"row"`
	Metadata json.RawMessage `json:"_shardstream"`
}

// deadLetterCache has the rows that may have a dead letter. Without it, each row that is stored would cost a second
// write, to delete a dead letter that almost never exists. rows is nil until it is loaded.
type deadLetterCache struct {
	rows map[deadLetterKey]bool
	// overflowed is set when there are too many to remember. Any row may then have one.
	overflowed bool
}

type deadLetterKey struct{ view, id string }

const maxCachedDeadLetters = 50_000

func (c *deadLetterCache) add(key deadLetterKey) {
	c.overflowed = c.overflowed || len(c.rows) >= maxCachedDeadLetters
	if !c.overflowed {
		c.rows[key] = true
	}
}

func (c *deadLetterCache) mayHave(view string) bool {
	for key := range c.rows {
		if key.view == view {
			return true
		}
	}
	return c.overflowed
}

func (t *Target) loadDeadLetters(ctx context.Context) error {
	if t.deadLetters.rows != nil {
		return nil
	}
	t.deadLetters.rows = map[deadLetterKey]bool{}
	return scan(ctx, t, t.names.deadLetters(), nil, func(doc *stored[deadLetter]) error {
		t.deadLetters.add(deadLetterKey{doc.Source.View, documentID(doc.Source.Identity)})
		if t.deadLetters.overflowed {
			return errStopEarly
		}
		return nil
	})
}

// updateDeadLetters writes the dead letters of the rejected rows, and deletes those of the other rows.
func (t *Target) updateDeadLetters(ctx context.Context, writes []write, rejected map[int]*failure) error {
	if err := t.loadDeadLetters(ctx); err != nil {
		return err
	}
	outdated, err := t.removeRejected(ctx, writes, rejected)
	if err != nil {
		return err
	}
	w := t.newWriter(ctx)
	var cleared []deadLetterKey
	for number := range writes {
		row, refusal := &writes[number], rejected[number]
		key := deadLetterKey{row.encoder.view, documentID(row.identity)}
		if outdated[number] || refusal == nil && !t.deadLetters.overflowed && !t.deadLetters.rows[key] {
			continue
		}
		a := action{
			index: writeAlias(t.names.deadLetters()), id: hash(key.view + "\x00" + key.id), version: row.Version,
		}
		if refusal == nil {
			w.delete(a)
			cleared = append(cleared, key)
			continue
		}
		w.put(a, newDeadLetter(row, refusal))
		t.deadLetters.add(key)
		rowsRejected.WithLabelValues(row.Table.Name).Inc()
	}
	if err := w.finish(); err != nil || len(w.superseded) > 0 {
		return err
	}
	for _, key := range cleared {
		delete(t.deadLetters.rows, key)
	}
	return nil
}

// removeRejected deletes the earlier documents of rejected rows, so that users do not read stale values. It also tells
// which rejected writes were replays of a change that a later one has replaced. Only the delete can show that, because
// the server parses a document before it compares versions.
func (t *Target) removeRejected(
	ctx context.Context, writes []write, rejected map[int]*failure,
) (outdated map[int]bool, err error) {
	w, numbers := t.newWriter(ctx), slices.Collect(maps.Keys(rejected))
	if err := t.retireRejected(ctx, lists.Map(numbers, func(number int) write { return writes[number] })); err != nil {
		return nil, err
	}
	for _, number := range numbers {
		w.delete(writes[number].action())
	}
	err = w.finish()
	outdated = map[int]bool{}
	for _, i := range w.superseded {
		outdated[numbers[i]] = true
	}
	return outdated, err
}

func newDeadLetter(row *write, refusal *failure) deadLetter {
	return deadLetter{
		DeadLetter: managed.DeadLetter{
			Table: row.Table.Name, Source: row.Source, ShardKey: string(row.Key), Identity: row.identity,
			Reason: rejectionReason(row.encoder, refusal), At: time.Now().UTC(),
		},
		View:     row.encoder.view,
		Row:      hash(string(schema.JoinKey(nil, row.Table.Name, row.identity))),
		Metadata: append(appendOrigin(nil, row.Change), '}'),
	}
}

// rejectionReason describes a rejection by the types of the server's errors and the column's name. It leaves out the
// server's own text, which quotes values.
func rejectionReason(e *encoder, refusal *failure) string {
	if refusal.status == http.StatusRequestEntityTooLarge {
		return "the document is larger than the server takes: " +
			"raise http.max_content_length or indexing_pressure.memory.limit, or store fewer columns"
	}
	var types []string
	for c := &refusal.cause; c != nil; c = c.CausedBy {
		types = append(types, c.Type)
	}
	text := strings.Join(types, ": ")
	// The server's text names the field before it quotes any value, so the first match cannot come from a value.
	if _, named, ok := strings.Cut(strings.Replace(refusal.Reason, `field="`, "field [", 1), "field ["); ok {
		named = named[:max(0, strings.IndexAny(named, `]".`))]
		if i := slices.IndexFunc(e.fields, func(f field) bool { return f.name == named }); i >= 0 {
			return fmt.Sprintf("column %q does not fit its mapping: %s", e.Table.Columns[e.fields[i].place].Name, text)
		}
	}
	return text
}

// DeadLetters lists a row once, even if two generations have rejected it. A total in the thousands is an estimate.
func (t *Target) DeadLetters(ctx context.Context, limit int) (deadLetters []managed.DeadLetter, total int, err error) {
	views, err := t.recordedViews(ctx)
	if err != nil {
		return nil, 0, err
	}
	query := object{"terms": object{"view": lists.Map(views, sink.View.ID)}}
	var last string
	more := false
	err = scan(ctx, t, t.names.deadLetters(), object{"query": query, "sort": "row"},
		func(doc *stored[deadLetter]) error {
			if doc.Source.Row == last {
				return nil
			}
			more = len(deadLetters) >= limit
			if more {
				return errStopEarly
			}
			deadLetters, last = append(deadLetters, doc.Source.DeadLetter), doc.Source.Row
			return nil
		})
	if err != nil || !more {
		return deadLetters, len(deadLetters), err
	}
	var answer struct {
		Aggregations struct{ Rows struct{ Value int } }
	}
	distinctRows := object{"cardinality": object{"field": "row", "precision_threshold": 40_000}}
	err = t.client.call(ctx, request{
		method: http.MethodPost,
		path:   "/" + t.names.deadLetters() + "/_search?allow_partial_search_results=false",
		body:   object{"size": 0, "query": query, "aggs": object{"rows": distinctRows}},
	}, &answer)
	return deadLetters, max(answer.Aggregations.Rows.Value, len(deadLetters)+1), err
}

func (t *Target) dropDeadLettersStep(view sink.View) managed.Step {
	return managed.Step{
		Text: fmt.Sprintf("# delete the dead letters of %s from %s", t.names.index(view), t.names.deadLetters()),
		Run: func(ctx context.Context) error {
			return t.deleteAll(ctx, writeAlias(t.names.deadLetters()), term("view", view.ID()), nil,
				func(_ int, version int64) int64 { return version + 1 })
		},
	}
}
