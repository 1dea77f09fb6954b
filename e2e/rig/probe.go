package rig

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const probeInterval = 100 * time.Millisecond

// Prober looks up absent keys ten times a second. Only a complete and fresh index answers those with 200.
type Prober struct {
	t       testing.TB
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	counts  map[int]int
	refusal string
}

// Probe starts a Prober on an index of one column. Its keys are negative numbers, which suit text and numeric columns,
// and differ, so that they reach every store. Parameters are as for Lookup.
func (p *Process) Probe(index string, parameters ...string) *Prober {
	p.rig.T.Helper()
	ctx, stop := context.WithCancel(context.Background())
	prober := &Prober{t: p.rig.T, stop: stop, counts: map[int]int{}}
	p.rig.T.Cleanup(func() { prober.Stop() })
	query := p.URL() + "/v1/indexes/" + url.PathEscape(index) + "/lookup?"
	for _, parameter := range parameters {
		query += parameter + "&"
	}
	prober.running.Go(func() {
		for sent, ticks := 0, time.Tick(probeInterval); ctx.Err() == nil; sent++ {
			prober.running.Go(func() { prober.send(fmt.Sprintf("%skey=-%d", query, 1+sent%1000)) })
			<-ticks
		}
	})
	return prober
}

func (p *Prober) send(url string) {
	var status int
	var body []byte
	response, err := client.Get(url)
	if err == nil {
		defer response.Body.Close()
		status = response.StatusCode
		body, err = io.ReadAll(response.Body)
	}
	if err != nil {
		status, body = 0, []byte(err.Error())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts[status]++
	if status != http.StatusOK && p.refusal == "" {
		p.refusal = string(body)
	}
}

// Counts gives the number of answers so far for each HTTP status. Status 0 counts the requests that got none.
func (p *Prober) Counts() map[int]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.counts)
}

// Stop waits for the probes that are under way, and gives the final Counts.
func (p *Prober) Stop() map[int]int {
	p.stop()
	p.running.Wait()
	return p.Counts()
}

// RequireAllOK stops the prober, and fails the test unless it has had answers and all were 200.
func (p *Prober) RequireAllOK() {
	p.t.Helper()
	counts := p.Stop()
	require.True(p.t, len(counts) == 1 && counts[http.StatusOK] > 0,
		"probes by status: %v; the first refusal: %s", counts, p.refusal)
	p.t.Logf("all %d probes got 200", counts[http.StatusOK])
}
