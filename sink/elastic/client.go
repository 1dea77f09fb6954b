package elastic

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/sink/managed"
)

// patience is how long a call backs off before it fails, and the consumer starts again from the checkpoints.
const patience = 15 * time.Second

type object = map[string]any

type client struct {
	transport   esapi.Transport
	connections *http.Transport
	patience    time.Duration
	// openSearch is known from the first successful answer on.
	openSearch atomic.Bool
}

// request is an esapi.Request that can be sent twice, and printed.
type request struct {
	method, path string
	body         any
	// explain lets an error quote the server's reason. It is for requests that involve no row.
	explain bool
}

func (r request) Do(ctx context.Context, transport esapi.Transport) (*esapi.Response, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, r.path, bytes.NewReader(r.json()))
	if err != nil {
		return nil, err
	}
	if r.body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	res, err := transport.Perform(req) //nolint:bodyclose // the caller closes it
	if err != nil {
		return nil, err
	}
	return &esapi.Response{StatusCode: res.StatusCode, Header: res.Header, Body: res.Body}, nil
}

func (r request) json() []byte {
	if r.body == nil {
		return nil
	}
	return mustJSON(r.body)
}

// String is the request as Kibana's console takes it.
func (r request) String() string {
	return string(bytes.TrimSpace(fmt.Appendf(nil, "%s %s\n%s", r.method, r.path, r.json())))
}

// mustJSON is for values that came from JSON, or are strings and integers.
func mustJSON(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

// send makes one attempt, and gives a successful answer to read.
func (c *client) send(ctx context.Context, req esapi.Request, read func(*json.Decoder) error) error {
	res, err := req.Do(ctx, c.transport)
	if err != nil {
		return fmt.Errorf("search server: %w", err)
	}
	defer res.Body.Close()
	if res.IsError() {
		return readFailure(res)
	}
	c.openSearch.Store(res.Header.Get("X-Elastic-Product") == "")
	if err := read(json.NewDecoder(res.Body)); err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, res.Body) // only so that the connection is used again
	return nil
}

// into reads a whole answer, or with nil none of it.
func into(answer any) func(*json.Decoder) error {
	return func(d *json.Decoder) error {
		if answer == nil {
			return nil
		}
		return unreadable(d.Decode(answer))
	}
}

// call backs off for as long as the server says that it is busy.
func (c *client) call(ctx context.Context, req request, answer any) error {
	return c.stream(ctx, req, into(answer))
}

func (c *client) stream(ctx context.Context, req request, read func(*json.Decoder) error) error {
	return retry.For(ctx, c.patience, func() error {
		err := c.send(ctx, req, read)
		if f := asFailure(err); f != nil {
			if f.explain = req.explain; f.transient() {
				return err
			}
		}
		if err != nil {
			return retry.Stop(err)
		}
		return nil
	})
}

// step is a request that may also end in one of the given error types.
func (c *client) step(req request, harmless ...string) managed.Step {
	req.explain = true
	return managed.Step{Text: req.String(), Run: func(ctx context.Context) error {
		if err := c.call(ctx, req, nil); err != nil && !failedAs(err, harmless...) {
			return fmt.Errorf("%s %s: %w", req.method, req.path, err)
		}
		return nil
	}}
}
