package api

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shardstream/shardstream/gsi/lookup"
	"github.com/shardstream/shardstream/schema"
)

const maxTimeout = time.Minute

// options are the parameters of any request.
type options struct {
	lookup.Query
	timeout         time.Duration
	allowIncomplete bool
	// batch is set for a lookup whose keys are in the body.
	batch bool
	// sharesDeadline is set for a request that holds nothing but a place in a merged statement.
	sharesDeadline bool

	// These are for claims and releases.
	owner        []string
	shard, table string
	ttl          time.Duration
	deadline     time.Time
}

// The parameters that each kind of request takes.
var (
	batchParameters = []string{
		"limit", "cursor", "rows", "after", "timeout", "max_staleness", "allow_incomplete", "mode",
		"order", "gt", "gte", "lt", "lte", "prefix",
	}
	lookupParameters  = append([]string{"key"}, batchParameters...)
	claimParameters   = []string{"after", "timeout", "max_staleness"}
	releaseParameters = []string{"key", "owner", "shard", "table", "deadline", "timeout"}
)

var repeatableParameters = []string{"key", "owner", "after"}

func (s *Server) parseOptions(r *http.Request, allowed []string) (options, error) {
	o := options{
		Query: lookup.Query{
			Index: r.PathValue("index"), Limit: lookup.DefaultLimit, MaxStaleness: s.Config.API.MaxStaleness,
		},
		timeout: lookup.DefaultTimeout,
	}
	params, err := parseQuery(r, allowed)
	for name, values := range params {
		if err := o.set(name, values); err != nil {
			return o, badRequest("parameter %s: %s", name, cmp.Or(advice[name], err.Error()))
		}
	}
	return o, err
}

// parseQuery refuses any parameter but the allowed ones.
func parseQuery(r *http.Request, allowed []string) (url.Values, error) {
	// URL.Query would drop a pair that it cannot parse, and so answer for another key.
	params, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, badRequest("the query string is malformed (%v): percent-encode its values", err)
	}
	for name, values := range params {
		if !slices.Contains(allowed, name) {
			return nil, badRequest("there is no such parameter as %.50q here; there are %s",
				name, strings.Join(allowed, ", "))
		}
		if len(values) > 1 && !slices.Contains(repeatableParameters, name) {
			return nil, badRequest("parameter %s: give it once", name)
		}
	}
	return params, nil
}

// advice says how to write the parameters whose parsers' own errors would not help a caller.
var advice = map[string]string{
	"limit":            "write a whole number",
	"rows":             "write true or false",
	"allow_incomplete": "write true or false",
	"deadline":         "write it as the claim gave it",
}

func (o *options) set(name string, values []string) (err error) {
	switch value := values[0]; name {
	case "key":
		o.Keys = [][]string{values}
	case "owner":
		o.owner = values
	case "after":
		o.After = make([]schema.Token, len(values))
		for i := 0; i < len(values) && err == nil; i++ {
			o.After[i], err = schema.ParseToken(values[i])
		}
	case "limit":
		o.Limit, err = strconv.Atoi(value)
	case "cursor":
		o.Cursor = value
	case "shard":
		o.shard = value
	case "table":
		o.table = value
	case "order":
		o.Order = value
	case "gt":
		o.Range.Gt = &values[0]
	case "gte":
		o.Range.Gte = &values[0]
	case "lt":
		o.Range.Lt = &values[0]
	case "lte":
		o.Range.Lte = &values[0]
	case "prefix":
		o.Range.Prefix = &values[0]
	case "rows":
		o.Rows, err = strconv.ParseBool(value)
	case "allow_incomplete":
		o.allowIncomplete, err = strconv.ParseBool(value)
	case "max_staleness":
		o.MaxStaleness, err = parseDuration(value, 365*24*time.Hour)
	case "timeout":
		o.timeout, err = parseDuration(value, maxTimeout)
	case "mode":
		o.Scatter = value == "scatter"
		if !o.Scatter && value != "index" {
			return errors.New("write index or scatter")
		}
	case "deadline":
		o.deadline, err = time.Parse(time.RFC3339, value)
	}
	return err
}

func parseDuration(value string, most time.Duration) (time.Duration, error) {
	d, err := time.ParseDuration(value)
	if err != nil || d <= 0 || d > most {
		return 0, fmt.Errorf("write a duration such as 500ms or 2s, above 0 and up to %v", most)
	}
	return d, nil
}
