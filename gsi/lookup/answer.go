package lookup

import (
	"encoding/json"
	"strconv"
	"time"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/gsi/store"
	"github.com/shardstream/shardstream/schema"
)

// Answer has one Result for each key of the Query, in order.
type Answer struct {
	Results []Result
	// Epoch is that of the placement by which the matches' shards were named.
	Epoch int64
}

// Result is what an index has for one key.
type Result struct {
	Matches []Match
	// Lagging is empty if the result is complete, which means that it has every row committed before AsOf.
	Lagging []Lag
	AsOf    time.Time
	// Next is the cursor of the following page, if there is one.
	Next string

	// page is what the store was asked for. A scatter leaves it empty.
	page store.Page
}

// Match is one row that has the key.
type Match = index.Match

// Lag is a shard that keeps an answer from being complete.
type Lag struct {
	Shard string `json:"shard"`
	// Reason is "loading", "stale", "paused" or, in a scatter, "unanswered". Detail explains the last two.
	Reason string `json:"reason"`
	Detail string `json:"detail,omitempty"`
}

// Unknown tells whether the result can say neither "found" nor "not found".
func (r *Result) Unknown() bool { return len(r.Matches) == 0 && r.Next == "" && len(r.Lagging) > 0 }

// AppendSingle appends the JSON of an answer to one key.
//
// Answers are written by hand because stored entries are JSON already, which encoding/json would scan again.
// BenchmarkEncodingAnAnswer compares the two.
func (a *Answer) AppendSingle(dst []byte) []byte {
	return a.appendEpoch(a.Results[0].appendMembers(append(dst, '{')))
}

// AppendBatch appends the JSON of an answer to a list of keys.
func (a *Answer) AppendBatch(dst []byte) []byte {
	dst = append(dst, `{"results":[`...)
	complete := true
	for i := range a.Results {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(a.Results[i].appendMembers(append(dst, '{')), '}')
		complete = complete && len(a.Results[i].Lagging) == 0
	}
	return a.appendEpoch(strconv.AppendBool(append(dst, `],"complete":`...), complete))
}

// appendEpoch appends an answer's last member, and closes the object.
func (a *Answer) appendEpoch(dst []byte) []byte {
	return append(strconv.AppendInt(append(dst, `,"epoch":`...), a.Epoch, 10), '}')
}

func (r *Result) appendMembers(dst []byte) []byte {
	dst = append(dst, `"matches":[`...)
	for i := range r.Matches {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = r.Matches[i].AppendJSON(dst)
	}
	dst = strconv.AppendBool(append(dst, `],"complete":`...), len(r.Lagging) == 0)
	if len(r.Lagging) > 0 {
		lagging, _ := json.Marshal(r.Lagging) // strings cannot fail
		dst = append(append(dst, `,"lagging":`...), lagging...)
	}
	dst = appendTime(append(dst, `,"as_of":`...), r.AsOf)
	if r.Next == "" {
		return append(dst, `,"next":null`...)
	}
	return schema.AppendString(append(dst, `,"next":`...), r.Next)
}

// appendTime writes UTC with three decimals. The decimals are added by hand, because package time has a fast path
// only for the layout RFC3339 itself.
func appendTime(dst []byte, t time.Time) []byte {
	if t.IsZero() {
		return append(dst, "null"...)
	}
	dst = t.UTC().AppendFormat(append(dst, '"'), time.RFC3339)
	ms := t.Nanosecond() / 1e6
	return append(dst[:len(dst)-1], '.', byte('0'+ms/100), byte('0'+ms/10%10), byte('0'+ms%10), 'Z', '"')
}
