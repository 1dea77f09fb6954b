package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"unicode/utf8"
)

const maxBodyBytes = 4 << 20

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
