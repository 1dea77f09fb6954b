package conflict

import (
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/schema"
)

// textList is a list of texts as it is stored on a shard. Each ends in a zero byte, which Postgres text cannot contain.
type textList []byte

func listOf(texts []string) textList {
	return textList(strings.Join(append(slices.Clip(texts), ""), "\x00"))
}

func (l textList) texts() []string {
	texts := strings.Split(string(l), "\x00")
	return texts[:len(texts)-1]
}

// intersect returns the texts that are among the others.
func intersect(texts, others []string) []string { return filter(texts, others, true) }

// without returns the texts that are not among the others. It is never nil, which Postgres would take for NULL.
func without(texts []string, others ...string) []string { return filter(texts, others, false) }

func filter(texts, others []string, keepShared bool) []string {
	if len(texts) == 0 {
		return []string{}
	}
	shared := lists.Set(others)
	return slices.DeleteFunc(append([]string{}, texts...), func(text string) bool { return shared[text] != keepShared })
}

// byKey groups identities by their shard keys.
func byKey(identities []string) map[string][]string {
	return lists.Group(identities, func(identity string) string { return schema.SplitKey(identity)[0] })
}

// keysOf returns the distinct shard keys of the identities, in order.
func keysOf(identities []string) []string { return lists.Keys(byKey(identities)) }
