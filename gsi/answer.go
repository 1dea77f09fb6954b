package gsi

import (
	"encoding/json"
	"strconv"
	"time"

	"github.com/shardstream/shardstream/schema"
)

// AppendSingle appends the JSON of an answer to one key.
func (a *Answer) AppendSingle(dst []byte) []byte {
	dst = a.Results[0].appendMembers(append(dst, '{'))
	return append(strconv.AppendInt(append(dst, `,"epoch":`...), a.Epoch, 10), '}')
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
	dst = strconv.AppendBool(append(dst, `],"complete":`...), complete)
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
	if dst = append(dst, `,"next":`...); r.Next == "" {
		return append(dst, "null"...)
	}
	return schema.AppendString(dst, r.Next)
}

// AppendJSON appends the grant as the API gives it.
func (g Grant) AppendJSON(dst []byte) []byte {
	state := "reserved"
	if g.Deadline.IsZero() {
		state = "confirmed"
	}
	return append(appendTime(append(dst, `{"state":"`+state+`","deadline":`...), g.Deadline), '}')
}

func appendTime(dst []byte, t time.Time) []byte {
	if t.IsZero() {
		return append(dst, "null"...)
	}
	// Only RFC 3339 itself has a fast formatter, and it has no fixed count of decimals.
	dst = t.UTC().AppendFormat(append(dst, '"'), time.RFC3339)
	ms := t.Nanosecond() / 1e6
	return append(dst[:len(dst)-1], '.', byte('0'+ms/100), byte('0'+ms/10%10), byte('0'+ms%10), 'Z', '"')
}
