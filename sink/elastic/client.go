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

// retryLimit is how long a call is retried. Then it fails, and the consumer starts again from the checkpoints.
const retryLimit = 15 * time.Second

type object = map[string]any

type client struct {
	transport   esapi.Transport
	connections *http.Transport
	retryLimit  time.Duration
	// openSearch tells the two engines apart. It is valid once a request has succeeded.
	openSearch atomic.Bool
}

// request is an esapi.Request that can be sent twice, and printed.
type request struct {
	method, path string
	body         any
	// showReason lets an error quote the server's reason. Set it only if the request involves no row's values.
	showReason bool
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

// mustJSON is for values that cannot fail to encode: strings, integers, and whatever was decoded from JSON.
func mustJSON(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

// send makes one attempt. It decodes a successful response into answer, as readInto does, unless that is nil.
func (c *client) send(ctx context.Context, req esapi.Request, answer any) error {
	res, err := req.Do(ctx, c.transport)
	if err != nil {
		return fmt.Errorf("search server: %w", err)
	}
	defer res.Body.Close()
	if res.IsError() {
		return readFailure(res, req)
	}
	c.openSearch.Store(res.Header.Get("X-Elastic-Product") == "")
	if answer != nil {
		if err := readInto(json.NewDecoder(res.Body), answer); err != nil {
			return scrubDecodeError(err)
		}
	}
	_, _ = io.Copy(io.Discard, res.Body) // only so that the connection is used again
	return nil
}

// call is send, repeated with a backoff for as long as the server says that it is busy.
func (c *client) call(ctx context.Context, req request, answer any) error {
	return retry.For(ctx, c.retryLimit, func() error {
		err := c.send(ctx, req, answer)
		if f := asFailure(err); f != nil && f.transient() {
			return err
		}
		return retry.Stop(err)
	})
}

// manage is call for a request that involves no row, so that its error may quote the server's reason.
func (c *client) manage(ctx context.Context, method, path string, body, answer any) error {
	return c.call(ctx, request{method: method, path: path, body: body, showReason: true}, answer)
}

// step makes a setup step of a request.
func (c *client) step(req request) managed.Step {
	req.showReason = true
	return managed.Step{Text: req.String(), Run: func(ctx context.Context) error {
		if err := c.call(ctx, req, nil); err != nil {
			return fmt.Errorf("%s %s: %w", req.method, req.path, err)
		}
		return nil
	}}
}
