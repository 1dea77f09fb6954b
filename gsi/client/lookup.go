package client

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// Key has one value for each column of an index, in any spelling that Postgres reads.
// As the owner of a claim, it has those of a row's key, in the form that Postgres prints.
type Key []string

// Query holds a lookup's options. The zero value takes the API's defaults.
type Query struct {
	// Limit is per key. Cursor is the Next of the page before.
	Limit  int
	Cursor string
	// Rows reads each row from its shard, and drops matches that no longer have the key.
	Rows bool
	// After are writes that the answer must show. Zero tokens are ignored.
	After []Token
	// MaxStaleness is how far the index may be behind a shard and still count as complete.
	MaxStaleness time.Duration
	// AllowIncomplete returns an empty Result that is not Complete, instead of ErrIncomplete.
	AllowIncomplete bool
	// Scatter asks every shard instead of the index.
	Scatter bool

	// Descending walks an ordered index backwards.
	Descending bool
	// These limit the first column of an ordered index's order_by, unless they are nil. Write one as new("100").
	Gt, Gte, Lt, Lte, Prefix *string
}

// Result is a page of a key's matches.
type Result struct {
	Matches []Match
	// Complete is set if the result covers every row committed before AsOf. Otherwise Lagging says why not.
	Complete bool
	Lagging  []Lag
	AsOf     time.Time `json:"as_of"`
	// Next is empty on the last page.
	Next  string
	Epoch int64
}

// Match is one row that has the key.
type Match struct {
	// Table is empty unless the index lists its tables under from.
	Table    string
	Shard    string
	ShardKey string `json:"shard_key"`
	// NoShardKey is set for a local or a reference row. The placement does not cover it, so reach it by Shard.
	NoShardKey bool `json:"-"`
	// Key is the row key, by column.
	Key map[string]string
	// Include and Row are JSON objects. In them a bigint or numeric is a string.
	Include, Row json.RawMessage
}

// UnmarshalJSON tells a null shard key from an empty one.
func (m *Match) UnmarshalJSON(data []byte) error {
	type fields Match
	wire := struct {
		*fields
		ShardKey *string `json:"shard_key"`
	}{fields: (*fields)(m)}
	err := json.Unmarshal(data, &wire)
	m.ShardKey, m.NoShardKey = *cmp.Or(wire.ShardKey, new("")), wire.ShardKey == nil
	return err
}

// Lag is a shard that keeps a result from being complete.
type Lag struct{ Shard, Reason, Detail string }

func (q Query) params() url.Values {
	params := url.Values{}
	set := func(given bool, name, value string) {
		if given {
			params.Add(name, value)
		}
	}
	set(q.Limit != 0, "limit", strconv.Itoa(q.Limit))
	set(q.Cursor != "", "cursor", q.Cursor)
	set(q.Rows, "rows", "true")
	set(q.MaxStaleness != 0, "max_staleness", q.MaxStaleness.String())
	set(q.AllowIncomplete, "allow_incomplete", "true")
	set(q.Scatter, "mode", "scatter")
	set(q.Descending, "order", "desc")
	bounds := map[string]*string{"gt": q.Gt, "gte": q.Gte, "lt": q.Lt, "lte": q.Lte, "prefix": q.Prefix}
	for name, bound := range bounds {
		if bound != nil {
			params.Add(name, *bound)
		}
	}
	for _, token := range q.After {
		set(token != Token{}, "after", token.String())
	}
	return params
}

// Lookup gives one page. No match is an empty Result, not an error. Check Complete and Next before you take a page for
// the whole answer: with Query.Rows, even an empty page can have a next one.
func (c *Client) Lookup(ctx context.Context, index string, key Key, q Query) (result Result, err error) {
	params := q.params()
	params["key"] = key
	err = c.call(ctx, http.MethodGet, indexPath(index, "lookup"), params, nil, &result)
	return result, err
}

// Batch gives the first page of each key, in order. It takes up to 1,000.
// If any key would give ErrIncomplete, the whole call does, unless the query allows that.
func (c *Client) Batch(ctx context.Context, index string, keys []Key, q Query) ([]Result, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	var answer struct {
		Results []Result
		Epoch   int64
	}
	err := c.call(ctx, http.MethodPost, indexPath(index, "lookup"), q.params(),
		map[string]any{"keys": keys}, &answer)
	for i := range answer.Results {
		answer.Results[i].Epoch = answer.Epoch
	}
	return answer.Results, err
}

// All walks every page. An error ends it, and so does a page that is not complete, unless the query allows that.
func (c *Client) All(ctx context.Context, index string, key Key, q Query) iter.Seq2[Match, error] {
	return func(yield func(Match, error) bool) {
		for q := q; ; {
			page, err := c.Lookup(ctx, index, key, q)
			if err == nil && !page.Complete && !q.AllowIncomplete {
				err = fmt.Errorf("%w: %v", ErrIncomplete, page.Lagging)
			}
			if err != nil {
				yield(Match{}, err)
				return
			}
			for _, match := range page.Matches {
				if !yield(match, nil) {
					return
				}
			}
			if page.Next == "" {
				return
			}
			q.Cursor = page.Next
		}
	}
}
