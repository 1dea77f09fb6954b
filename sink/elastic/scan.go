package elastic

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"time"
)

const (
	pageSize = 2000
	// scrollLife is how long the server keeps a scroll between pages. It allows for a visitor that is throttled.
	scrollLife = "5m"
)

// errStopEarly is what a callback returns to stop when nothing has gone wrong. scan then returns nil.
var errStopEarly = errors.New("enough")

// scan refreshes an index and visits each hit of a search, holding one in memory at a time.
// It scrolls, because the two engines' point-in-time interfaces differ.
func scan[T any](ctx context.Context, t *Target, index string, search object, visit func(*stored[T]) error) error {
	if err := t.refresh(ctx, index); err != nil {
		return err
	}
	body := object{"size": pageSize, "sort": "_doc"}
	maps.Copy(body, search)
	p := &page[T]{visit: visit}
	defer func() { t.endScroll(ctx, p.scrollID) }()
	// Do not add filter_path: it makes the server rewrite the numbers in each source, which changes their digests.
	first := request{method: http.MethodPost, path: t.searchPath(index) + "&scroll=" + scrollLife, body: body}
	err := cmp.Or(t.client.call(ctx, first, p.answer()), p.incomplete())
	for total := p.total.Value; err == nil && p.visited < total; {
		// This request is not retried. The scroll may have advanced even if it failed, and a page would be skipped.
		before := p.visited
		next := request{
			method: http.MethodPost, path: "/_search/scroll",
			body: object{"scroll": scrollLife, "scroll_id": p.scrollID},
		}
		err = cmp.Or(t.client.send(ctx, next, p.answer()), p.incomplete())
		if err == nil && p.visited == before {
			err = errors.New("a scan of a search index ended early: check the cluster's health")
		}
	}
	if errors.Is(p.stopped, errStopEarly) {
		return nil
	}
	return cmp.Or(p.stopped, err)
}

// searchPath is for a search that must see every document that the last refresh covered.
func (t *Target) searchPath(index string) string {
	path := "/" + index + "/_search?allow_partial_search_results=false"
	if t.client.openSearch.Load() {
		path += "&preference=_primary" // under segment replication, a refresh does not bring the replicas up to date
	}
	if t.searchPipelines.Load() {
		path += "&search_pipeline=" + noPipeline // a server without search pipelines would refuse this
	}
	return path
}

func (t *Target) endScroll(ctx context.Context, id string) {
	if id == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	// The error does not matter, since a scroll expires by itself.
	_ = t.client.send(ctx, request{
		method: http.MethodDelete, path: "/_search/scroll", body: object{"scroll_id": id},
	}, nil)
}

// page reads the answers of one scroll.
type page[T any] struct {
	visit   func(*stored[T]) error
	visited int
	// stopped is the visitor's error. It is kept apart so that it is never taken for the server's and retried.
	stopped error

	// These are decoded from the latest answer.
	scrollID string
	total    struct{ Value int }
	shards   shardReport
	timedOut bool
}

func (p *page[T]) answer() answerFields {
	return answerFields{
		"_scroll_id": &p.scrollID, "_shards": &p.shards, "timed_out": &p.timedOut,
		"hits": answerFields{"total": &p.total, "hits": visitEach(p.visitHit)},
	}
}

func (p *page[T]) visitHit(doc *stored[T]) error {
	p.visited++
	p.stopped = p.visit(doc)
	if p.stopped != nil {
		return errStopEarly
	}
	return nil
}

// incomplete gives an error if the latest answer, though successful, says that it leaves documents out.
func (p *page[T]) incomplete() error {
	if p.timedOut {
		return errors.New("a scan of a search index timed out: raise the cluster's search.default_search_timeout")
	}
	return p.shards.err(false)
}
