package elastic

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"time"
)

const (
	pageSize = 2000
	// scrollLife outlasts a visitor that is throttled or backs off.
	scrollLife = "5m"
)

type hit struct {
	ID      string          `json:"_id"`
	Routing string          `json:"_routing"`
	Source  json.RawMessage `json:"_source"`
	Fields  struct {
		Partition []int   `json:"_shardstream.partition"`
		Version   []int64 `json:"_shardstream.version"`
	} `json:"fields"`
}

// errEnough ends a scan early, and without an error.
var errEnough = errors.New("enough")

// scan refreshes an index and visits each hit of a search, holding one in memory at a time.
// It scrolls, because the two engines' point-in-time interfaces differ.
func (t *Target) scan(ctx context.Context, index string, search object, visit func(*hit) error) error {
	if err := t.refresh(ctx, index); err != nil {
		return err
	}
	body := object{"size": pageSize, "sort": "_doc"}
	maps.Copy(body, search)
	p := &page{visit: visit}
	defer func() { t.endScroll(ctx, p.scrollID) }()
	// There is no filter_path, which would make the server rewrite the numbers in each source.
	first := request{method: http.MethodPost, path: "/" + index + "/_search?allow_partial_search_results=false&scroll=" + scrollLife, body: body}
	err := t.client.stream(ctx, first, p.read)
	for err == nil && p.visited < p.total {
		// A page is never asked for twice: the scroll may have moved on.
		before := p.visited
		next := request{method: http.MethodPost, path: "/_search/scroll", body: object{"scroll": scrollLife, "scroll_id": p.scrollID}}
		if err = t.client.send(ctx, next, p.read); err == nil && p.visited == before {
			err = errors.New("a scan of a search index ended early: check the cluster's health")
		}
	}
	if errors.Is(p.stopped, errEnough) {
		return nil
	}
	return cmp.Or(p.stopped, err)
}

func (t *Target) endScroll(ctx context.Context, id string) {
	if id == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	// One that is left expires.
	_ = t.client.send(ctx, request{method: http.MethodDelete, path: "/_search/scroll", body: object{"scroll_id": id}}, into(nil))
}

// page reads the answers of one scroll.
type page struct {
	visit          func(*hit) error
	scrollID       string
	visited, total int
	// stopped is the visitor's error, kept apart so that it is never taken for the server's and retried.
	stopped error
}

func (p *page) read(d *json.Decoder) error {
	var shards shardReport
	var total struct{ Value int }
	var timedOut bool
	err := readObject(d, map[string]func() error{
		"_scroll_id": func() error { return d.Decode(&p.scrollID) },
		"_shards":    func() error { return d.Decode(&shards) },
		"timed_out":  func() error { return d.Decode(&timedOut) },
		"hits": func() error {
			return readObject(d, map[string]func() error{
				"total": func() error { return d.Decode(&total) },
				"hits":  func() error { return readEach(d, func() error { return p.readHit(d) }) },
			})
		},
	})
	p.total = max(p.total, total.Value)
	switch {
	case err != nil:
		return unreadable(err)
	case timedOut:
		return errors.New("a scan of a search index timed out: raise the cluster's search.default_search_timeout")
	}
	return shards.err()
}

func (p *page) readHit(d *json.Decoder) error {
	var h hit
	if err := d.Decode(&h); err != nil {
		return err
	}
	p.visited++
	if p.stopped = p.visit(&h); p.stopped != nil {
		return errEnough
	}
	return nil
}

// readEach calls read for each entry of the array or object that comes next.
func readEach(d *json.Decoder, read func() error) error {
	if _, err := d.Token(); err != nil {
		return err
	}
	for d.More() {
		if err := read(); err != nil {
			return err
		}
	}
	_, err := d.Token()
	return err
}

// readObject skips the members that have no reader.
func readObject(d *json.Decoder, readers map[string]func() error) error {
	return readEach(d, func() error {
		token, err := d.Token()
		if err != nil {
			return err
		}
		if name, _ := token.(string); readers[name] != nil {
			return readers[name]()
		}
		return d.Decode(new(json.RawMessage))
	})
}
