package elastic

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/telemetry"
)

var retries = telemetry.Counter("search_retries_total",
	"Bulk requests that failed in whole or in part, and were backed off from.")

// bulk is the body of one bulk request.
type bulk struct {
	body  []byte
	items []item
}

// item locates one write in a body. number is the write's position among all that the writer was given.
type item struct{ number, start, end int }

// only copies some of the writes into a new request.
func (b bulk) only(items []item) (part bulk) {
	for _, it := range items {
		start := len(part.body)
		part.body = append(part.body, b.body[it.start:it.end]...)
		part.items = append(part.items, item{it.number, start, len(part.body)})
	}
	return part
}

type itemAnswer struct {
	Status int
	Error  *cause
}

type bulkAnswer struct {
	Items []struct{ Index, Delete itemAnswer }
}

// deliver sends a request until each of its items has a final answer.
func (w *writer) deliver(b bulk) error {
	return retry.For(w.ctx, w.client.retryLimit, func() error {
		if err := w.ctx.Err(); err != nil {
			return retry.Stop(err)
		}
		answer, err := w.attempt(b)
		if f := asFailure(err); f != nil && f.tooLarge(len(b.body)) {
			return retry.Stop(w.deliverHalves(b, f))
		}
		if err == nil {
			b, err = w.recordAnswers(b, answer)
		}
		if f := asFailure(err); err == nil || f != nil && !f.transient() {
			return retry.Stop(err)
		}
		retries.WithLabelValues().Inc()
		return err
	})
}

// deliverHalves splits a request that is too large. A single write that is still too large is rejected.
func (w *writer) deliverHalves(b bulk, refusal *failure) error {
	if half := len(b.items) / 2; half > 0 {
		if err := w.deliver(b.only(b.items[:half])); err != nil {
			return err
		}
		return w.deliver(b.only(b.items[half:]))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.rejected[b.items[0].number] = &failure{status: http.StatusRequestEntityTooLarge, cause: cause{Type: refusal.Type}}
	return nil
}

// attempt sends a request once. It notes if the server itself did not answer.
func (w *writer) attempt(b bulk) (*bulkAnswer, error) {
	answer := &bulkAnswer{}
	err := w.client.send(w.ctx, esapi.BulkRequest{
		Body: bytes.NewReader(b.body), Header: http.Header{"Content-Type": {"application/x-ndjson"}},
		Timeout: w.client.retryLimit / 2, Pipeline: noPipeline,
		FilterPath: []string{"items.*.status", "items.*.error"},
	}, answer)
	if err == nil && len(answer.Items) != len(b.items) {
		err = fmt.Errorf("search server answered for %d of %d writes", len(answer.Items), len(b.items))
	}

	// An error without a type comes from a proxy, which may still pass the request on.
	if f := asFailure(err); err != nil && (f == nil || f.Type == "") {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.unanswered = true
	}
	if errors.Is(err, context.Canceled) {
		err = context.Cause(w.ctx)
	}
	return answer, err
}

// recordAnswers notes the outcome of each write that has a final answer. It returns the writes to send again together
// with their transient error, or else an error that no retry can fix.
func (w *writer) recordAnswers(b bulk, answer *bulkAnswer) (rest bulk, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var again []item
	for i, it := range b.items {
		a := cmp.Or(answer.Items[i].Index, answer.Items[i].Delete)
		if a.Error == nil && (a.Status/100 == 2 || answer.Items[i].Delete.Status == http.StatusNotFound) {
			continue
		}
		f := &failure{status: a.Status, cause: *cmp.Or(a.Error, &cause{})}
		switch {
		case f.Type == "version_conflict_engine_exception":
			w.superseded = append(w.superseded, it.number)
		case f.Type == writeAliasMissing || f.Type == indexMissing:
			w.aliasGone.Store(f)
		case f.transient():
			again, err = append(again, it), f
		case f.rejectsDocument():
			w.rejected[it.number] = f
		default:
			return bulk{}, f
		}
	}
	return b.only(again), err
}
