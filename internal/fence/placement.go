package fence

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema/placement"
)

// literal quotes text for a function's body, which is parsed under the application's standard_conforming_strings.
func literal(text string) string {
	return "E'" + strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace(text) + "'"
}

func textArray(texts []string) string {
	return "ARRAY[" + lists.Join(texts, ", ", literal) + "]::text[]"
}

// ownerSQL is placement.Placement.Owner as an SQL expression over key, given those for its bytes in UTF-8 and their
// SHA-256. Its value is NULL for a key that is not placed.
func ownerSQL(spec *placement.Spec, shards []string, utf8, digest string) (sql string, err error) {
	sql = "NULL::text"
	if spec == nil {
		return sql, nil
	}
	flat, err := spec.Flatten(shards)
	switch spec = &flat; {
	case err != nil:
		return "", err
	case spec.Ring != nil:
		sql, err = ringSQL(*spec.Ring, shards, digest)
	case spec.Modulo != nil:
		n := len(spec.Modulo.Shards)
		sql = fmt.Sprintf("CASE WHEN %s THEN (%s)[1 + (key::numeric %% %d + %[3]d)::int %% %[3]d] END",
			accepts[placement.Integer], textArray(spec.Modulo.Shards), n)
	case spec.Ranges != nil:
		sql = rangesSQL(*spec.Ranges, utf8)
	}
	if len(spec.Directory) > 0 {
		directory, _ := json.Marshal(spec.Directory) // strings cannot fail
		sql = fmt.Sprintf("coalesce(%s::jsonb ->> key, %s)", literal(string(directory)), sql)
	}
	return sql, err
}

// accepts has, for each type of key, an SQL condition that the key is that type's canonical text.
var accepts = map[placement.KeyType]string{
	placement.Text:    "true",
	placement.Integer: `key COLLATE "C" ~ '^(0|-?[1-9][0-9]*)$'`,
	placement.UUID:    `key COLLATE "C" ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$'`,
}

// ringSQL finds the first point of the ring at or above the key's hash. width_bucket does a binary search, but it
// counts the bounds at or below a signed number. XOR with MaxInt64 maps unsigned order to reversed signed order, so
// that it counts the points at or above the hash.
func ringSQL(spec placement.RingSpec, shards []string, digest string) (string, error) {
	ring, err := placement.NewRing(spec, shards)
	if err != nil {
		return "", err
	}
	bits, flip := cmp.Or(spec.Bits, 64), uint64(math.MaxInt64)
	var bounds, owners []string
	for point, owner := range ring.Points() {
		bounds = append(bounds, strconv.FormatInt(int64(point^flip), 10))
		owners = append(owners, strconv.Itoa(1+slices.Index(shards, owner)))
	}
	// A hash above every point wraps round to the first.
	owners = append(owners, owners[0])
	slices.Reverse(bounds)
	slices.Reverse(owners)
	hash := fmt.Sprintf("('x' || encode(substr(%s, 1, %d), 'hex'))::bit(%d)::bigint", digest, bits/8, bits)
	return fmt.Sprintf("(%s)[('{%s}'::int[])[1 + pg_catalog.width_bucket(%s # %d, '{%s}'::bigint[])]]",
		textArray(shards), strings.Join(owners, ","), hash, flip, strings.Join(bounds, ",")), nil
}

func rangesSQL(spec placement.Ranges, utf8 string) string {
	// Text and UUIDs are compared as bytes, so that no collation can change their order.
	value, cast, boundFormat := utf8, "bytea[]", `\x%x`
	if spec.Type == placement.Integer {
		value, cast, boundFormat = "key::numeric", "numeric[]", "%s"
	}
	var bounds, owners []string
	for _, span := range spec.Spans {
		bounds, owners = append(bounds, fmt.Sprintf(boundFormat, span.From)), append(owners, span.Shard)
	}
	return fmt.Sprintf("CASE WHEN %s THEN (%s)[1 + pg_catalog.width_bucket(%s, %s::%s)] END",
		accepts[spec.Type], textArray(owners), value, textArray(bounds[1:]), cast)
}
