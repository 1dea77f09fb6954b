package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	defaultTimeout = 6 * time.Second
	maxTimeout     = time.Minute
	idlePerHost    = 256
)

// Client calls the HTTP API. It is safe for concurrent use, and repeats no request by itself.
type Client struct {
	url, bearer string
	http        *http.Client
}

// Options configure a Client. The zero value suits an API that needs no token.
type Options struct {
	// Bearer is one of api.tokens.
	Bearer string
	// HTTPClient replaces the default, which keeps up to 256 idle connections.
	HTTPClient *http.Client
}

// New takes the API's root, such as http://127.0.0.1:8080.
func New(root string, o Options) *Client {
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: idlePerHost, IdleConnTimeout: time.Minute,
	}
	return &Client{
		url: strings.TrimSuffix(root, "/"), bearer: o.Bearer,
		http: cmp.Or(o.HTTPClient, &http.Client{Transport: transport}),
	}
}

func indexPath(index, action string) string {
	return "/v1/indexes/" + url.PathEscape(index) + "/" + action
}

// call sends one request, and decodes the answer.
// It gives the server a little less time than the context has, so that the server's reason for giving up arrives.
func (c *Client) call(ctx context.Context, method, path string, params url.Values, body, answer any) error {
	if _, bounded := ctx.Deadline(); !bounded {
		limited, cancel := context.WithTimeout(ctx, defaultTimeout)
		defer cancel()
		ctx = limited
	}
	if deadline, _ := ctx.Deadline(); !params.Has("timeout") {
		params.Set("timeout",
			min(max(time.Until(deadline)*9/10, time.Millisecond), maxTimeout).Round(time.Millisecond).String())
	}
	var data []byte
	if body != nil {
		data, _ = json.Marshal(body) // strings cannot fail
	}
	request, err := http.NewRequestWithContext(ctx, method, c.url+path+"?"+params.Encode(), bytes.NewReader(data))
	if err != nil {
		return withoutURL(err)
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if c.bearer != "" {
		request.Header.Set("Authorization", "Bearer "+c.bearer)
	}
	response, err := c.http.Do(request)
	if err == nil {
		defer response.Body.Close()
		data, err = io.ReadAll(response.Body)
	}
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", ErrUnavailable, withoutURL(err))
	case response.StatusCode >= http.StatusMultipleChoices:
		return refusal(response, data)
	case answer == nil:
		return nil
	}
	return json.Unmarshal(data, answer)
}

// withoutURL removes the URL that net/http puts in its errors, to keep keys out of the application's logs.
func withoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}
