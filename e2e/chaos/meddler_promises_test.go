//go:build long

package chaos_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/shardstream/shardstream/gsi/client"
	"github.com/shardstream/shardstream/internal/lists"
)

const tokenLookups = "lookups with a token"

// promise is a committed row. Its table's index has to show it, on its shard and with at least its n.
type promise struct {
	table, email, shard string
	tenant              int
	id, n, day          int64
	// committed is a moment after the commit.
	committed time.Time
}

func (p promise) where() string { return fmt.Sprintf("tenant = %d AND id = %d", p.tenant, p.id) }

func (p promise) insertInto(table string) string {
	values := fmt.Sprintf("%d, %d, '%s', 0", p.tenant, p.id, p.email)
	if p.table == "events" {
		values += fmt.Sprint(", ", p.day)
	}
	return "INSERT INTO " + table + " VALUES (" + values + ")"
}

// promises are in the order in which they were made.
type promises struct {
	mu   sync.Mutex
	made []promise
}

func (ps *promises) add(p promise) promise {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p.committed = time.Now()
	ps.made = append(ps.made, p)
	return p
}

func (ps *promises) all() []promise {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.made
}

func (ps *promises) pick(random *rand.Rand) (_ promise, found bool) {
	all := ps.all()
	if len(all) == 0 {
		return promise{}, false
	}
	return all[random.IntN(len(all))], true
}

// sample gives, by table, the latest promises and a random few of each age.
func (ps *promises) sample(random *rand.Rand) map[string][]promise {
	all, picked := ps.all(), map[string][]promise{}
	for age := 1; age <= len(all); age += 1 + random.IntN(1+age/5) {
		p := all[len(all)-age]
		picked[p.table] = append(picked[p.table], p)
	}
	return picked
}

// ask calls the API of either process. The call outlasts the run's end, so that the answer is still checked.
func (m *meddler) ask(call func(context.Context, *client.Client) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_, api := m.process(rand.IntN(len(m.processes)))
	return call(ctx, client.New(api, client.Options{HTTPClient: http.DefaultClient}))
}

// checkPromises requires that a complete answer has every row that was committed before its as_of.
func (m *meddler) checkPromises(random *rand.Rand) {
	for table, sample := range m.promises.sample(random) {
		keys := lists.Map(sample, func(p promise) client.Key { return client.Key{p.email} })
		_ = m.ask(func(ctx context.Context, api *client.Client) error {
			results, err := api.Batch(ctx, table, keys, client.Query{AllowIncomplete: true})
			for i, result := range results {
				if result.Complete && sample[i].committed.Before(result.AsOf) {
					m.check(completeLookups, sample[i], result)
				}
			}
			return err
		})
	}
}

// checkWithToken requires that a lookup with a token shows the token's write, unless it is refused.
func (m *meddler) checkWithToken(p promise) {
	_ = m.ask(func(ctx context.Context, api *client.Client) error {
		token, err := client.TakeToken(ctx, p.shard, m.Shards[p.shard].Pool)
		if err != nil {
			return err
		}
		query := client.Query{After: []client.Token{token}, Rows: p.id%2 == 0}
		result, err := api.Lookup(ctx, p.table, client.Key{p.email}, query)
		if err == nil {
			m.check(tokenLookups, p, result)
		}
		return err
	})
}

func (m *meddler) check(kind string, p promise, result client.Result) {
	// An act raises the oldest day before it removes a partition.
	if p.table == "events" && p.day < m.oldestDay[p.shard].Load() {
		return
	}
	m.count(kind)
	if !p.keptBy(result) {
		m.wrong("%s: %s has %s with n = %d on %s since %s, but the answer as of %s (complete: %v) has %s",
			kind, p.table, p.email, p.n, p.shard, p.committed.UTC().Format(time.StampMilli),
			result.AsOf.UTC().Format(time.StampMilli), result.Complete,
			lists.Map(result.Matches, func(m client.Match) string { return m.Shard + " " + string(m.Include) }))
	}
}

func (p promise) keptBy(result client.Result) bool {
	var included struct{ N json.Number }
	if len(result.Matches) != 1 || json.Unmarshal(result.Matches[0].Include, &included) != nil {
		return false
	}
	n, err := included.N.Int64()
	return err == nil && n >= p.n && result.Matches[0].Shard == p.shard
}
