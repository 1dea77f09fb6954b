package elastic

import "encoding/json"

// An answer can hold thousands of documents of any size, so it is decoded as a stream, one document at a time.

// answerFields says where to decode each member of a JSON object. Members that it does not name are skipped.
type answerFields map[json.Token]any

// answerElements decodes one element of a JSON array, and is called for each.
type answerElements func(*json.Decoder) error

// visitEach decodes each element of an array as a T, and passes it to visit.
func visitEach[T any](visit func(*T) error) answerElements {
	return func(d *json.Decoder) error {
		var element T
		if err := d.Decode(&element); err != nil {
			return err
		}
		return visit(&element)
	}
}

// readInto decodes the next JSON value into answerFields, answerElements or a pointer. With nil it skips the value.
func readInto(d *json.Decoder, into any) error {
	switch into := into.(type) {
	case nil:
		return d.Decode(new(json.RawMessage))
	case answerElements:
		return readEach(d, into)
	case answerFields:
		return readEach(d, func(d *json.Decoder) error {
			name, err := d.Token()
			if err != nil {
				return err
			}
			return readInto(d, into[name])
		})
	}
	return d.Decode(into)
}

// readEach calls read for each entry of the array or object that comes next.
func readEach(d *json.Decoder, read func(*json.Decoder) error) error {
	if _, err := d.Token(); err != nil {
		return err
	}
	for d.More() {
		if err := read(d); err != nil {
			return err
		}
	}
	_, err := d.Token()
	return err
}
