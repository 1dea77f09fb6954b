package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/shardstream/shardstream/gsi"
)

const (
	maxBodyBytes = 4 << 20
	maxTimeout   = time.Minute
)

type lookupRequest struct {
	gsi.Query
	timeout         time.Duration
	allowIncomplete bool
}

func badRequest(format string, args ...any) problem {
	return problem{Status: http.StatusBadRequest, Detail: fmt.Sprintf(format, args...)}
}

func (s *Server) parseLookup(w http.ResponseWriter, r *http.Request) (lookupRequest, error) {
	q := lookupRequest{
		Query:   gsi.Query{Index: r.PathValue("index"), Limit: gsi.DefaultLimit, MaxStaleness: s.Config.API.MaxStaleness},
		timeout: gsi.DefaultTimeout,
	}
	// URL.Query would drop a pair that it cannot parse, and so answer for another key.
	params, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return q, badRequest("the query string is malformed (%v): percent-encode its values", err)
	}
	for name, values := range params {
		if err := q.set(name, values); err != nil {
			return q, badRequest("parameter %.50q: %v", name, err)
		}
	}
	if r.Method != http.MethodPost {
		return q, nil
	}
	if q.Keys != nil {
		return q, badRequest("a POST takes its keys in the body")
	}
	q.Keys, err = readKeys(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	return q, err
}

func (q *lookupRequest) set(name string, values []string) (err error) {
	if name == "key" {
		q.Keys = [][]string{values}
		return nil
	}
	if len(values) > 1 {
		return errors.New("give it once")
	}
	switch value := values[0]; name {
	case "limit":
		if q.Limit, err = strconv.Atoi(value); err != nil {
			return errors.New("write a whole number")
		}
	case "cursor":
		q.Cursor = value
	case "rows":
		q.Rows, err = parseBool(value)
	case "allow_incomplete":
		q.allowIncomplete, err = parseBool(value)
	case "max_staleness":
		q.MaxStaleness, err = parseDuration(value, 365*24*time.Hour)
	case "timeout":
		q.timeout, err = parseDuration(value, maxTimeout)
	default:
		err = errors.New("there is no such parameter")
	}
	return err
}

func parseBool(value string) (bool, error) {
	b, err := strconv.ParseBool(value)
	if err != nil {
		return false, errors.New("write true or false")
	}
	return b, nil
}

func parseDuration(value string, most time.Duration) (time.Duration, error) {
	d, err := time.ParseDuration(value)
	if err != nil || d <= 0 || d > most {
		return 0, fmt.Errorf("write a duration such as 500ms or 2s, above 0 and up to %v", most)
	}
	return d, nil
}

// key is a string, or a list of them for a composite index.
type key []string

func (k *key) UnmarshalJSON(data []byte) error {
	var parts []*string
	if data[0] != '[' {
		data = fmt.Appendf(nil, "[%s]", data)
	}
	if err := json.Unmarshal(data, &parts); err != nil || slices.Contains(parts, nil) {
		return errors.New("a key is a string, or a list of strings for a composite index")
	}
	for _, part := range parts {
		*k = append(*k, *part)
	}
	return nil
}

func readKeys(body io.Reader) ([][]string, error) {
	var batch struct {
		Keys []key `json:"keys"`
	}
	if err := readJSON(body, &batch, `{"keys": ["ann@example.com"]}`); err != nil {
		return nil, err
	}
	keys := make([][]string, len(batch.Keys))
	for i, k := range batch.Keys {
		keys[i] = k
	}
	return keys, nil
}

func readJSON(body io.Reader, into any, example string) error {
	data, err := io.ReadAll(body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return problem{Status: http.StatusRequestEntityTooLarge, Detail: fmt.Sprintf("the body is above the limit of %d MiB", maxBodyBytes>>20)}
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	switch err = cmp.Or(err, decoder.Decode(into)); {
	case err != nil:
	case !utf8.Valid(data): // the decoder would mend it, and so make another key
		err = errors.New("it is not UTF-8")
	case len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0:
		err = errors.New("more follows the object")
	default:
		return nil
	}
	return badRequest("the body must be JSON like %s, with options in the query string: %.200s", example, err.Error())
}
