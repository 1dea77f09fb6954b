package status

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// trafficWindow is how many full seconds a rate is averaged over.
	trafficWindow = 5
	hotKeysShown  = 10
	// keysCounted and keyBytes bound the memory for one second's counts, however many keys are written.
	keysCounted = 1024
	keyBytes    = 200
)

// Traffic is the application's writes in the last few seconds, as they reach Kafka.
type Traffic struct {
	Seconds int `json:"seconds"`
	Rate
	// Shards has those that were written to.
	Shards  map[string]Rate `json:"shards"`
	HotKeys []HotKey        `json:"hot_keys"`
}

// Rate is a part of the Traffic.
type Rate struct {
	PerSecond float64 `json:"writes_per_second"`
	// Share is from 0 to 1.
	Share float64 `json:"share"`
}

// HotKey is a shard key with many writes. Its share may be understated by a thousandth of all writes.
type HotKey struct {
	Key   string `json:"key"`
	Shard string `json:"shard"`
	Rate
}

type shardKey struct{ shard, key string }

// second counts the writes of one second.
type second struct {
	shards map[string]int
	keys   map[shardKey]int
}

// countKey keeps a Misra-Gries summary. When it is full, a new key lowers every count by one instead of being added. A
// key that has more than one in keysCounted of the writes cannot be pushed out that way.
func (s *second) countKey(key shardKey) {
	if _, counted := s.keys[key]; counted || len(s.keys) < keysCounted {
		s.keys[key]++
		return
	}
	for other := range s.keys {
		s.keys[other]--
		if s.keys[other] == 0 {
			delete(s.keys, other)
		}
	}
}

// writeCounter counts the writes of each of the last few seconds.
type writeCounter struct {
	// first is the first second, in Unix time, that was counted from its start.
	first int64

	mu      sync.Mutex
	seconds map[int64]*second
}

func newWriteCounter(now time.Time) *writeCounter {
	return &writeCounter{first: now.Unix() + 1, seconds: map[int64]*second{}}
}

// add counts one write. The key is nil for a table with no shard key.
func (c *writeCounter) add(now time.Time, shard string, key []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	current := c.seconds[now.Unix()]
	if current == nil {
		current = &second{map[string]int{}, map[shardKey]int{}}
		c.seconds[now.Unix()] = current
		maps.DeleteFunc(c.seconds, func(at int64, _ *second) bool { return at < now.Unix()-trafficWindow })
	}
	current.shards[shard]++
	if key != nil {
		current.countKey(shardKey{shard, string(key[:min(len(key), keyBytes)])})
	}
}

// traffic averages the full seconds of the window. It is nil until one has passed.
func (c *writeCounter) traffic(now time.Time) *Traffic {
	from := max(c.first, now.Unix()-trafficWindow)
	seconds := int(now.Unix() - from)
	if seconds < 1 {
		return nil
	}
	shards, keys, total := c.sum(from, now.Unix())
	rate := func(writes int) Rate {
		return Rate{float64(writes) / float64(seconds), float64(writes) / float64(max(1, total))}
	}
	traffic := &Traffic{Seconds: seconds, Rate: rate(total), Shards: map[string]Rate{}, HotKeys: []HotKey{}}
	for shard, writes := range shards {
		traffic.Shards[shard] = rate(writes)
	}
	hottest := slices.SortedFunc(maps.Keys(keys), func(a, b shardKey) int {
		return cmp.Or(keys[b]-keys[a], strings.Compare(a.key, b.key), strings.Compare(a.shard, b.shard))
	})
	for _, hot := range hottest[:min(len(hottest), hotKeysShown)] {
		traffic.HotKeys = append(traffic.HotKeys, HotKey{hot.key, hot.shard, rate(keys[hot])})
	}
	return traffic
}

func (c *writeCounter) sum(from, to int64) (shards map[string]int, keys map[shardKey]int, total int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	shards, keys = map[string]int{}, map[shardKey]int{}
	for at, counted := range c.seconds {
		if at < from || at >= to {
			continue
		}
		for shard, writes := range counted.shards {
			shards[shard] += writes
			total += writes
		}
		for key, writes := range counted.keys {
			keys[key] += writes
		}
	}
	return shards, keys, total
}
