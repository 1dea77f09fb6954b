package elastic

import (
	"cmp"
	"context"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/schema"
)

const (
	// requestBytes bounds a bulk request, except that a larger document is sent in a request of its own. The server
	// handles a request's writes to one of its shards on one thread, so larger requests would leave its other threads
	// idle at the end of a batch.
	requestBytes     = 1 << 20
	requestsInFlight = 3
)

// action addresses one write.
type action struct {
	index, id, routing string
	version            int64
	// strict makes the write fail if the stored version is equal, and not only if it is higher. Other writes succeed in
	// that case, so that a replay has the same effect as the first attempt.
	strict bool
}

func (a action) appendLine(dst []byte, verb string) []byte {
	dst = append(append(append(dst, `{"`...), verb...), `":{"_index":"`...)
	dst = schema.AppendString(append(append(dst, a.index...), `","_id":`...), a.id)
	if a.routing != "" {
		dst = schema.AppendString(append(dst, `,"routing":`...), a.routing)
	}
	dst = strconv.AppendInt(append(dst, `,"version":`...), a.version, 10)
	if a.strict {
		return append(dst, `,"version_type":"external"}}`+"\n"...)
	}
	return append(dst, `,"version_type":"external_gte"}}`+"\n"...)
}

// outcome lists the writes that did not simply succeed. Writes are numbered from 0 in the order they were added.
type outcome struct {
	// superseded writes lost to a later version.
	superseded []int
	rejected   map[int]*failure
	// unanswered is set if a request may still be on its way. See fencingAliases.
	unanswered bool
}

// writer packs writes into bulk requests, and fills the next request while others are in flight. The requests may be
// applied in any order, so give it at most one write for each document.
type writer struct {
	client   *client
	ctx      context.Context
	requests *errgroup.Group
	// aliasGone is the failure of a write whose alias no longer exists. Unlike other failures, it lets the requests in
	// flight finish. Otherwise they would count as unanswered, and two writers could keep revoking each other's
	// aliases.
	aliasGone atomic.Pointer[failure]

	next  bulk
	added int

	mu sync.Mutex
	outcome
}

func (t *Target) newWriter(ctx context.Context) *writer {
	w := &writer{client: t.client, outcome: outcome{rejected: map[int]*failure{}}}
	w.requests, w.ctx = errgroup.WithContext(ctx)
	w.requests.SetLimit(requestsInFlight)
	return w
}

func (w *writer) index(a action, appendSource func([]byte) []byte) {
	w.add(append(appendSource(a.appendLine(w.next.body, "index")), '\n'))
}

func (w *writer) put(a action, document any) {
	w.index(a, func(dst []byte) []byte { return append(dst, mustJSON(document)...) })
}

func (w *writer) delete(a action) { w.add(a.appendLine(w.next.body, "delete")) }

// add records a write. body is the current request's body with that write appended. If that makes the request too
// large, the earlier writes are sent and this one starts the next.
func (w *writer) add(body []byte) {
	if start := len(w.next.body); len(body) > requestBytes && start > 0 {
		w.next.body = body[:start]
		w.flush()
		// The buffer is not used again, because the transport may read it even after a request has failed.
		body = append(make([]byte, 0, requestBytes+requestBytes/16), body[start:]...)
	}
	w.next.items = append(w.next.items, item{number: w.added, start: len(w.next.body), end: len(body)})
	w.next.body = body
	w.added++
}

func (w *writer) flush() {
	if full := w.next; len(full.items) > 0 {
		w.requests.Go(func() error { return w.deliver(full) })
	}
	w.next = bulk{}
}

// failed tells whether a request has failed. The caller should then stop adding writes, and get the error from wait.
func (w *writer) failed() bool { return w.ctx.Err() != nil || w.aliasGone.Load() != nil }

// wait sends what is left and waits for every request. The outcome may be read afterwards.
func (w *writer) wait() error {
	w.flush()
	stopped := w.ctx.Err() // a producer may have stopped for it, with no request left to fail
	err := cmp.Or(w.requests.Wait(), stopped)
	if gone := w.aliasGone.Load(); err == nil && gone != nil {
		return gone
	}
	return err
}

// finish is wait for writes that have no dead letters, so that a rejected one is an error.
func (w *writer) finish() error {
	err := w.wait()
	for _, refusal := range w.rejected {
		return cmp.Or(err, error(refusal))
	}
	return err
}
