package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
)

// ask fails for an answer that is no success.
func ask(ctx context.Context, method, url string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %.500s", method, request.URL.Path, response.Status, answer)
	}
	return answer, err
}

// lookupClient is one connection. It shares the cores with the server, so it does less than net/http's client.
type lookupClient struct {
	conn    net.Conn
	reader  *bufio.Reader
	scratch []byte
	answer  bytes.Buffer
}

func (b *bench) dialLookups(ctx context.Context, server *process, count int) ([]*lookupClient, error) {
	address, err := server.address(ctx)
	if err != nil {
		return nil, err
	}
	clients := make([]*lookupClient, count)
	for i := range clients {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return nil, err
		}
		b.later(func(context.Context) { _ = conn.Close() })
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		clients[i] = &lookupClient{conn: conn, reader: bufio.NewReader(conn)}
	}
	return clients, nil
}

// lookup tells whether order n is found by its address. Parameters start with an ampersand.
func (c *lookupClient) lookup(n int, parameters string) (found bool, err error) {
	c.scratch = fmt.Appendf(c.scratch[:0],
		"GET /v1/indexes/"+indexName+"/lookup?key=customer%d@example.com%s HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n", n,
		parameters)
	if err := c.exchange(http.StatusOK); err != nil {
		return false, err
	}
	c.scratch = fmt.Appendf(c.scratch[:0], `"order_id":"%d"`, n)
	return bytes.Contains(c.answer.Bytes(), c.scratch), nil
}

func (c *lookupClient) post(route string, body []byte, status int) error {
	c.scratch = fmt.Appendf(c.scratch[:0], "POST /v1/indexes/"+indexName+
		"/%s HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n%s", route, len(body), body)
	return c.exchange(status)
}

// exchange sends the request in scratch, and leaves the body in answer.
func (c *lookupClient) exchange(status int) error {
	if _, err := c.conn.Write(c.scratch); err != nil {
		return err
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	c.answer.Reset()
	if _, err := c.answer.ReadFrom(response.Body); err != nil {
		return err
	}
	if response.StatusCode != status {
		return fmt.Errorf("%s: %s", response.Status, &c.answer)
	}
	return nil
}

// mustFindBatch asks for random orders out of the first so many.
func (c *lookupClient) mustFindBatch(size, orders int) error {
	body := []byte(`{"keys": [`)
	for range size {
		body = fmt.Appendf(body, `"customer%d@example.com",`, 1+rand.IntN(orders))
	}
	if err := c.post("lookup", append(body[:len(body)-1], "]}"...), http.StatusOK); err != nil {
		return err
	}
	return requireCount("matches", bytes.Count(c.answer.Bytes(), []byte(`"order_id"`)), size)
}

func (c *lookupClient) mustFind(n int, parameters string) error {
	found, err := c.lookup(n, parameters)
	if err == nil && !found {
		err = fmt.Errorf("order %d is not in the answer: %s", n, &c.answer)
	}
	return err
}
