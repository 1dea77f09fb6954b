package conflict

import (
	"slices"
	"strings"

	"github.com/shardstream/shardstream/schema"
)

// list is texts as a shard stores them: each ends in a zero byte, which no Postgres text has.
type list []byte

func listOf(texts []string) list {
	l := list{}
	for _, text := range texts {
		l = append(append(l, text...), 0)
	}
	return l
}

func (l list) texts() []string {
	texts := strings.Split(string(l), "\x00")
	return texts[:len(texts)-1]
}

// union is sorted.
func union(lists ...[]string) []string {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}

// split gives the texts that are among the others, and those that are not.
func split(texts, others []string) (among, rest []string) {
	set := make(map[string]bool, len(others))
	for _, text := range others {
		set[text] = true
	}
	for _, text := range texts {
		if set[text] {
			among = append(among, text)
		} else {
			rest = append(rest, text)
		}
	}
	return among, rest
}

// without is never nil, since Postgres would take that for NULL.
func without(texts []string, others ...string) []string {
	_, rest := split(texts, others)
	return append([]string{}, rest...)
}

// byKey groups identities by their shard keys.
func byKey(identities []string) map[string][]string {
	groups := map[string][]string{}
	for _, identity := range identities {
		key := schema.SplitKey(identity)[0]
		groups[key] = append(groups[key], identity)
	}
	return groups
}

func keysOf(identities []string) (keys []string) {
	for key := range byKey(identities) {
		keys = append(keys, key)
	}
	return union(keys)
}
