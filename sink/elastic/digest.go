package elastic

import (
	"bytes"
	"iter"

	"github.com/cespare/xxhash/v2"
)

// digest hashes what users read of a document, regardless of the order of its fields. It hashes each value's JSON text,
// which the server returns as it was sent. If the document's id is a hash, digest also gives the row's identity from
// the metadata, as a JSON string.
func digest(source []byte) (sum uint64, quotedIdentity []byte) {
	for name, value := range members(source) {
		if string(name) != metadataField {
			sum += digestMember(0, name, value)
			continue
		}
		for name, value := range members(value) {
			switch string(name) {
			case "id":
				quotedIdentity = value
			case "exact":
				for name, value := range members(value) {
					sum += digestMember(1, name, value)
				}
			}
		}
	}
	return sum, quotedIdentity
}

// digestMember gives 0 for null, so that a NULL and a missing column have the same digest.
func digestMember(seed uint64, name, value []byte) uint64 {
	if string(value) == "null" {
		return 0
	}
	var h xxhash.Digest
	h.ResetWithSeed(xxhash.Sum64(name) + seed)
	_, _ = h.Write(value) // it cannot fail
	return h.Sum64()
}

// members yields the names, still escaped, and the values of a valid JSON object, without allocating.
func members(text []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		if !bytes.HasPrefix(text, []byte("{")) {
			return
		}
		var name []byte
		depth, start := 0, 0
		for i := 0; i < len(text); i++ {
			switch c := text[i]; c {
			case '"':
				n := stringLength(text[i:])
				if start == 0 && n >= 2 {
					name = text[i+1 : i+n-1]
				}
				i += n - 1
			case ':':
				if depth == 1 {
					start = i + 1
				}
			case '{', '[':
				depth++
			case '}', ']', ',':
				if depth == 1 && start > 0 {
					if !yield(name, bytes.TrimSpace(text[start:i])) {
						return
					}
					start = 0
				}
				if c != ',' {
					depth--
				}
			}
		}
	}
}
