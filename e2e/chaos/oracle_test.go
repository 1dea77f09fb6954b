//go:build long

package chaos_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/gsi/client"
	"github.com/shardstream/shardstream/schema/placement"
)

const completeLookups, takenKeys = "complete lookups of committed rows", "claims of taken keys refused"

// oracle records what the writers have committed. The watchers check the targets against it during the faults.
type oracle struct {
	placement *placement.Placement
	// moved has the shard that a refusal named, by shard key.
	moved sync.Map

	arriving sync.Mutex
	arrivals []arrival
	// searchKills counts kills of the search server, which may show a write before it is durable.
	searchKills atomic.Int64
}

type arrival struct {
	email string
	// committed is a moment after the commit.
	committed time.Time
}

func (o *oracle) arrived(email string) {
	o.arriving.Lock()
	defer o.arriving.Unlock()
	o.arrivals = append(o.arrivals, arrival{email, time.Now()})
}

// sample gives the latest arrivals, and some of each age.
func (o *oracle) sample() (picked []arrival) {
	o.arriving.Lock()
	defer o.arriving.Unlock()
	for age := 1; age <= len(o.arrivals); age += 1 + age/20 {
		picked = append(picked, o.arrivals[len(o.arrivals)-age])
	}
	return picked
}

// ask gives false for a server that is down or busy, which is no fault of the pipeline's.
func ask(ctx context.Context, url string, body []byte, into any) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK && json.NewDecoder(response.Body).Decode(into) == nil
}

// lookups gives a function that asks the processes in turn.
func (w *world) lookups(index string) func(context.Context, []string) []rig.Answer {
	turn := 0
	return func(ctx context.Context, keys []string) []rig.Answer {
		turn++
		_, api := w.process(turn % 2)
		body, _ := json.Marshal(map[string]any{"keys": keys})
		var answer rig.Answer
		if !ask(ctx, api+"/v1/indexes/"+index+"/lookup?allow_incomplete=true", body, &answer) {
			return nil
		}
		return answer.Results
	}
}

// rising remembers the highest value that a target has shown of each counter.
type rising struct {
	*world
	target  string
	highest map[int]int64
}

func (r rising) see(tenant int, value any) {
	n, err := json.Number(fmt.Sprint(value)).Int64()
	r.checks.add("counters read from " + r.target)
	if err != nil || n < r.highest[tenant] {
		r.T.Errorf("%s: counter %d went back from %d to %v at %s",
			r.target, tenant, r.highest[tenant], value, time.Now().Format(time.StampMilli))
	}
	r.highest[tenant] = n
}

func (w *world) watchers() []func(context.Context) {
	return []func(context.Context){
		w.watchArrivals(), w.watchIndexCounters(), w.watchSearchCounters(), w.watchAnalyticsCounters(),
		w.watchClaims(), w.watchWitnesses("visits"), w.watchWitnesses("calls"), w.signUps(w.random()),
	}
}

func (w *world) watchArrivals() func(context.Context) {
	lookup := w.lookups("arrivals")
	return func(ctx context.Context) {
		sample := w.sample()
		var emails []string
		for _, a := range sample {
			emails = append(emails, a.email)
		}
		for i, result := range lookup(ctx, emails) {
			if !result.Complete || !sample[i].committed.Before(result.AsOf) {
				continue
			}
			w.checks.add(completeLookups)
			if len(result.Matches) != 1 {
				w.T.Errorf("a complete lookup as of %v has %d matches for a row committed by %v",
					result.AsOf, len(result.Matches), sample[i].committed.UTC())
				return
			}
		}
	}
}

func (w *world) watchIndexCounters() func(context.Context) {
	lookup, counters := w.lookups("counters"), rising{w, "the index", map[int]int64{}}
	var tags []string
	for tenant := range tenants {
		tags = append(tags, fmt.Sprint("c", tenant))
	}
	return func(ctx context.Context) {
		for tenant, result := range lookup(ctx, tags) {
			if len(result.Matches) != 1 {
				w.T.Errorf("the index has %d entries for counter %d", len(result.Matches), tenant)
				return
			}
			counters.see(tenant, result.Matches[0].Include["n"])
		}
	}
}

// watchClaims asks for the counters' tags, which are taken at all times.
func (w *world) watchClaims() func(context.Context) {
	turn := 0
	return func(ctx context.Context) {
		turn++
		_, api := w.process(turn % 2)
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		tag, owner := fmt.Sprint("c", turn%tenants), client.Key{fmt.Sprint(tenants)}
		app := client.New(api, client.Options{})
		_, err := app.Claim(ctx, "counters", client.Key{tag}, owner, client.ClaimOptions{})
		if err == nil {
			w.T.Errorf("a claim of %s was granted, though a counter has it", tag)
		} else if errors.Is(err, client.ErrTaken) {
			w.checks.add(takenKeys)
		}
	}
}

type counter struct {
	Tenant int
	N      json.Number
}

func (w *world) watchSearchCounters() func(context.Context) {
	counters, kills := rising{w, "search", map[int]int64{}}, int64(0)
	return func(ctx context.Context) {
		var answer struct {
			Hits struct {
				Hits []struct {
					Source counter `json:"_source"`
				}
			}
		}
		ask(ctx, w.search.URL()+"/"+w.Name+"-counters/_search", fmt.Appendf(nil, `{"size": %d}`, tenants), &answer)
		if now := w.searchKills.Load(); now != kills {
			kills = now
			clear(counters.highest)
			return
		}
		for _, hit := range answer.Hits.Hits {
			counters.see(hit.Source.Tenant, hit.Source.N)
		}
	}
}

func (w *world) watchAnalyticsCounters() func(context.Context) {
	counters := rising{w, "ClickHouse", map[int]int64{}}
	sql := fmt.Sprintf(
		"SELECT tenant, n FROM %s.counters SETTINGS output_format_json_quote_64bit_integers = 0 FORMAT JSON", w.Name)
	return func(ctx context.Context) {
		var answer struct{ Data []counter }
		if ask(ctx, w.clickHouse.HTTPURL(), []byte(sql), &answer) && len(answer.Data) != tenants {
			w.T.Errorf("ClickHouse shows %d counters of %d", len(answer.Data), tenants)
		}
		for _, row := range answer.Data {
			counters.see(row.Tenant, row.N)
		}
	}
}
