package client

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// The kinds of Error, for errors.Is.
var (
	ErrBadRequest   = errors.New("the request is malformed or above a limit")
	ErrUnauthorized = errors.New("the API does not accept this client")
	ErrNoIndex      = errors.New("no such index")
	// ErrTaken is final. ErrReserved may end, if the other claim lapses.
	ErrTaken    = errors.New("another row has the key")
	ErrReserved = errors.New("another claim has the key")
	// ErrIncomplete must not be taken for "not found".
	ErrIncomplete = errors.New("the index cannot tell")
	ErrNotReached = errors.New("the index did not get the token's write in time")
	ErrOverloaded = errors.New("too many requests are waiting")
	// ErrUnavailable is also the kind of a request that got no answer.
	ErrUnavailable = errors.New("the API or a server behind it does not answer")
)

var (
	kindsByType = map[string]error{
		"urn:shardstream:taken": ErrTaken, "urn:shardstream:reserved": ErrReserved,
		"urn:shardstream:incomplete": ErrIncomplete, "urn:shardstream:not-reached": ErrNotReached,
	}
	kindsByStatus = map[int]error{
		http.StatusBadRequest: ErrBadRequest, http.StatusRequestEntityTooLarge: ErrBadRequest,
		http.StatusUnauthorized: ErrUnauthorized, http.StatusForbidden: ErrUnauthorized,
		http.StatusNotFound: ErrNoIndex, http.StatusTooManyRequests: ErrOverloaded,
	}
)

// Error is the API's refusal of a request. Test for its kind with errors.Is.
type Error struct {
	Status       int
	Type, Detail string
	Lagging      []Lag
	// RetryAfter is 0 unless the API asks for a pause.
	RetryAfter time.Duration `json:"-"`
}

func refusal(response *http.Response, body []byte) *Error {
	e := &Error{Detail: http.StatusText(response.StatusCode)}
	_ = json.Unmarshal(body, e) // the body may be a proxy's error page, and the status then has to do
	seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
	e.Status, e.RetryAfter = response.StatusCode, time.Duration(seconds)*time.Second
	return e
}

func (e *Error) Error() string { return fmt.Sprintf("shardstream answered %d: %s", e.Status, e.Detail) }

// Unwrap gives the error's kind, such as ErrTaken.
func (e *Error) Unwrap() error {
	return cmp.Or(kindsByType[e.Type], kindsByStatus[e.Status], ErrUnavailable)
}
