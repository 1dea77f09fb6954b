package fence

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema/placement"
)

// A key stays if it is the shard's, and is not moving. That is the usual case, and this file has the conditions by
// which a trigger recognises it cheaply. For any other key they are false or NULL, and require_owner decides.

// smallIntegers is how many integer keys, from 0 up, have their answer worked out beforehand. That spares serial tenant
// ids the hash, which is a third of the fence's cost.
const smallIntegers = 1 << 16

// staysSQL returns the condition for any key, given an expression for its bytes in UTF-8, and the condition for a small
// integer named before.
func (r rule) staysSQL(utf8 string) (anyKey, smallInteger string, err error) {
	routings := []placement.Routing{r.routing}
	if move := r.routing.Move; move != nil {
		routings = append(routings, placement.Routing{Spec: &move.Spec, Shards: move.Shards})
	}
	if r.Held != nil {
		routings = append(routings, *r.Held)
	}
	var placements []*placement.Placement
	var rules []string
	listed := map[string]bool{}
	for _, routing := range routings {
		if routing.Spec == nil {
			return "false", "false", nil
		}
		flat, err := routing.Spec.Flatten(routing.Shards)
		if err != nil {
			return "", "", err
		}
		compiled, err := placement.New(flat, routing.Shards)
		if err != nil {
			return "", "", err
		}
		for key := range flat.Directory {
			listed[key] = false
		}
		flat.Directory = nil
		owner, err := ownerSQL(&flat, routing.Shards, utf8, "pg_catalog.sha256("+utf8+")")
		if err != nil {
			return "", "", err
		}
		placements, rules = append(placements, compiled), lists.AppendNew(rules, owner+" = "+literal(r.shard.Name))
	}
	stays := func(key string) bool {
		return !slices.ContainsFunc(placements, func(p *placement.Placement) bool {
			owner, _ := p.Owner(key)
			return owner != r.shard.Name
		})
	}
	for key := range listed {
		listed[key] = stays(key)
	}
	anyKey = strings.Join(rules, " AND ")
	if len(listed) > 0 {
		directory, _ := json.Marshal(listed) // strings and booleans cannot fail
		anyKey = fmt.Sprintf("coalesce((%s::jsonb -> key)::boolean, %s)", literal(string(directory)), anyKey)
	}
	bits := make([]byte, smallIntegers/8)
	for n := range smallIntegers {
		if stays(strconv.Itoa(n)) {
			bits[n/8] |= 1 << (n % 8)
		}
	}
	smallInteger = fmt.Sprintf("before >= 0 AND before < %d AND pg_catalog.get_bit(%s::bytea, before::bigint) = 1",
		smallIntegers, literal(fmt.Sprintf(`\x%x`, bits)))
	return anyKey, smallInteger, nil
}
