package reshard

import "sync/atomic"

// keyTest selects rows by the shard that they come from, and their shard key.
type keyTest func(shard string, key []byte) bool

// remembered keeps the test's last answer. Placing a key takes a hash, and a tenant's rows come in runs.
func (test keyTest) remembered() keyTest {
	type answer struct {
		shard, key string
		holds      bool
	}
	var last atomic.Pointer[answer]
	return func(shard string, key []byte) bool {
		known := last.Load()
		if known == nil || known.key != string(key) || known.shard != shard {
			known = &answer{shard, string(key), test(shard, key)}
			last.Store(known)
		}
		return known.holds
	}
}
