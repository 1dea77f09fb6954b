package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding"
	"golang.org/x/text/transform"

	"github.com/shardstream/shardstream/gsi/internal/traffic"
	"github.com/shardstream/shardstream/gsi/lookup"
	"github.com/shardstream/shardstream/internal/config"
)

const (
	maxBodyBytes = 4 << 20
	// bodyTimeout is how long a body may take to arrive, so that a stalled upload gives its memory back.
	bodyTimeout = 10 * time.Second
	// bodyCopies is how many times a body's text is held at most: as it is read, as a value, and as a stored key.
	bodyCopies = 3
)

// body reads JSON a token at a time, so that it is refused at the first thing that is wrong, and the rest is not read.
type body struct{ *json.Decoder }

// readJSON takes one JSON object, and has member read the value of each of its members. The example is for the error.
func readJSON(
	w http.ResponseWriter, r *http.Request, memory *traffic.Account, example string, member func(body, string) error,
) error {
	tooLarge := refusal(http.StatusRequestEntityTooLarge,
		fmt.Sprintf("the body is above the limit of %d MiB", maxBodyBytes>>20))
	if r.ContentLength > maxBodyBytes {
		return tooLarge
	}
	connection := http.NewResponseController(w)
	_ = connection.SetReadDeadline(time.Now().Add(bodyTimeout)) // only a test's recorder has none
	counted := countingReader{http.MaxBytesReader(w, r.Body, maxBodyBytes), memory}
	// The decoder would replace bytes that are not UTF-8, which would make it another key.
	b := body{json.NewDecoder(transform.NewReader(counted, encoding.UTF8Validator))}
	b.UseNumber()
	err := b.readObject(member)
	_, aboveLimit := errors.AsType[*http.MaxBytesError](err)
	switch {
	case err == nil:
		_ = connection.SetReadDeadline(time.Time{}) // it would otherwise end the request's context
		return nil
	case aboveLimit:
		return tooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return refusal(http.StatusRequestTimeout, fmt.Sprintf("the body did not arrive within %v", bodyTimeout))
	case errors.As(err, new(traffic.Overloaded)), errors.As(err, new(lookup.BadQuery)):
		return err
	}
	return badRequest("the body must be JSON like %s, with options in the query string: %.200s", example, err.Error())
}

type countingReader struct {
	io.Reader
	memory *traffic.Account
}

func (c countingReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	if !c.memory.Add(bodyCopies * n) {
		return 0, c.memory.Err()
	}
	return n, err
}

func (b body) readObject(member func(body, string) error) error {
	err := b.open('{')
	for err == nil && b.More() {
		var name json.Token
		if name, err = b.Token(); err == nil {
			err = member(b, strings.ToLower(fmt.Sprint(name)))
		}
	}
	if err = b.close(err); err != nil {
		return err
	}
	switch _, err = b.Token(); {
	case errors.Is(err, io.EOF):
		return nil
	case err == nil, errors.As(err, new(*json.SyntaxError)):
		return errors.New("more follows the object")
	}
	return err
}

func (b body) open(with json.Delim) error {
	token, err := b.Token()
	if err == nil && token != with {
		return fmt.Errorf("%v was expected", with)
	}
	return err
}

// close reads the end of an object or a list, unless its content gave an error.
func (b body) close(err error) error {
	if err == nil {
		_, err = b.Token()
	}
	return err
}

func unknownMember(name string) error { return fmt.Errorf("unknown field %q", name) }

func (b body) readKeys() (keys [][]string, err error) {
	for err = b.open('['); err == nil && b.More(); {
		if len(keys) == lookup.MaxKeys {
			return nil, lookup.ErrTooManyKeys
		}
		var key []string
		key, err = b.readKey()
		keys = append(keys, key)
	}
	return keys, b.close(err)
}

// readKey takes one value, or a list of them for a composite key.
func (b body) readKey() (key []string, err error) {
	token, err := b.Token()
	if err != nil || token != json.Delim('[') {
		return appendValue(nil, token, err)
	}
	for err == nil && b.More() {
		// An owner can have a shard key besides its row key.
		if len(key) > config.MaxKeyColumns {
			return nil, lookup.BadQueryf("a key has at most %d values", config.MaxKeyColumns)
		}
		token, err = b.Token()
		key, err = appendValue(key, token, err)
	}
	return key, b.close(err)
}

// appendValue takes a number with all of its digits.
func appendValue(key []string, token json.Token, err error) ([]string, error) {
	switch value := token.(type) {
	case string:
		return append(key, value), lookup.CheckValue(value)
	case json.Number:
		return append(key, string(value)), lookup.CheckValue(string(value))
	case bool:
		return append(key, strconv.FormatBool(value)), nil
	}
	return nil, cmp.Or(err, errors.New("a key is a string or a number, or a list of them for a composite index"))
}
