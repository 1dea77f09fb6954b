package placement

import (
	"slices"
	"strconv"
	"strings"
)

// Modulo places integer key k on Shards[k mod len(Shards)], with a remainder that is never
// negative. A shard may be listed more than once.
type Modulo struct {
	Shards []string `json:"shards" yaml:"shards"`
}

type moduloRule struct {
	shards []string
}

func newModuloRule(spec Modulo, shards []string) (*moduloRule, error) {
	if len(spec.Shards) == 0 {
		return nil, path{"modulo", "shards"}.errorf(
			"is missing; list the shard for remainder 0, then 1 and so on, like [s1, s2]")
	}
	for i, shard := range spec.Shards {
		if err := (path{"modulo", "shards", strconv.Itoa(i)}).checkShard(shard, shards); err != nil {
			return nil, err
		}
	}
	return &moduloRule{slices.Clone(spec.Shards)}, nil
}

// place works digit by digit, since a numeric key can be larger than any machine integer.
func (m *moduloRule) place(key string) string {
	digits, negative := strings.CutPrefix(key, "-")
	n, remainder := len(m.shards), 0
	for i := range len(digits) {
		remainder = (remainder*10 + int(digits[i]-'0')) % n
	}
	if negative {
		remainder = (n - remainder) % n
	}
	return m.shards[remainder]
}

func (m *moduloRule) shardNames() []string { return m.shards }
