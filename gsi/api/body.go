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

// readJSON takes one JSON object with no unknown member. The example is for the error.
func readJSON(w http.ResponseWriter, r *http.Request, into any, example string) error {
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return refusal(http.StatusRequestEntityTooLarge,
			fmt.Sprintf("the body is above the limit of %d MiB", maxBodyBytes>>20))
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err = cmp.Or(err, decoder.Decode(into))
	switch {
	case err != nil:
	case !utf8.Valid(data): // the decoder replaces bad bytes, which would make it another key
		err = errors.New("it is not UTF-8")
	case len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0:
		err = errors.New("more follows the object")
	default:
		return nil
	}
	return badRequest("the body must be JSON like %s, with options in the query string: %.200s", example, err.Error())
}
