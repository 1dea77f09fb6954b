package stacktest

import (
	"net"
	"net/url"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Proxy forwards TCP on loopback and injects faults. A fault applies to open
// and new connections alike, and lasts until Restore.
type Proxy struct {
	t         testing.TB
	listeners []net.Listener
	// readResponse, if set, replaces plain reads from the server.
	readResponse func(net.Conn) ([]byte, error)
	running      sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond // signals a change to faults, or a closed link
	targets []string   // one for each listener
	faults  faults
	links   map[*link]bool
}

type faults struct {
	refuse        bool
	blackHole     bool
	dropResponses bool
	delay         [2]time.Duration // by direction
	breakpoint    *breakpoint
}

// breakpoint is the state of HoldRequests.
type breakpoint struct {
	pattern *regexp.Regexp
	// remaining counts down with each request that matches. Those that find it at zero or below are held.
	remaining int
	reached   chan struct{}
}

// NewProxy starts a proxy to a host and port, which ends with the test.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	p := listen(t, []string{target})
	p.serve()
	return p
}

func listen(t testing.TB, targets []string) *Proxy {
	t.Helper()
	p := &Proxy{t: t, targets: targets, links: map[*link]bool{}}
	p.changed = sync.NewCond(&p.mu)
	t.Cleanup(p.close)
	for range targets {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		p.listeners = append(p.listeners, listener)
	}
	return p
}

// Addr is the host and port to connect to instead of the target.
func (p *Proxy) Addr() string { return p.Addrs()[0] }

// Addrs has one address for each broker behind a Kafka proxy.
func (p *Proxy) Addrs() []string {
	addrs := make([]string, len(p.listeners))
	for i, listener := range p.listeners {
		addrs[i] = listener.Addr().String()
	}
	return addrs
}

// URL returns a URL of the target with the proxy as its host.
func (p *Proxy) URL(direct string) string {
	p.t.Helper()
	u, err := url.Parse(direct)
	require.NoError(p.t, err)
	u.Host = p.Addr()
	return u.String()
}

// Cut closes every open connection. New ones are accepted.
func (p *Proxy) Cut() { p.change(p.closeLinks) }

// Refuse closes every open connection, and each new one as it arrives.
func (p *Proxy) Refuse() {
	p.change(func() {
		p.faults.refuse = true
		p.closeLinks()
	})
}

// BlackHole lets nothing through, not even that one side has closed. As with
// real packet loss, what was sent arrives after Restore; Cut first to lose it.
func (p *Proxy) BlackHole() { p.change(func() { p.faults.blackHole = true }) }

// DropResponses delivers requests and discards what the server answers.
func (p *Proxy) DropResponses() { p.change(func() { p.faults.dropResponses = true }) }

// Delay adds latency in each direction to what is sent from now on.
func (p *Proxy) Delay(requests, responses time.Duration) {
	p.change(func() { p.faults.delay = [2]time.Duration{toServer: requests, toClient: responses} })
}

// HoldRequests lets the first skip requests that match a pattern through, and holds all later ones until Restore.
// That stops a client at a chosen statement. The channel is closed when the first request is held.
//
// The pattern is matched against each read from the client, so it suits short requests without TLS.
func (p *Proxy) HoldRequests(pattern string, skip int) (reached <-chan struct{}) {
	b := &breakpoint{pattern: regexp.MustCompile(pattern), remaining: skip, reached: make(chan struct{})}
	p.change(func() { p.faults.breakpoint = b })
	return b.reached
}

// Retarget closes every open connection and sends new ones to another server, as a failover does.
func (p *Proxy) Retarget(target string) {
	p.change(func() {
		p.targets = slices.Repeat([]string{target}, len(p.listeners))
		p.closeLinks()
	})
}

// Restore ends all faults. It closes connections that lost a response, since
// TCP never delivers a stream with a hole in it.
func (p *Proxy) Restore() {
	p.change(func() {
		p.faults = faults{}
		for l := range p.links {
			if l.lostResponse {
				l.closeLocked()
			}
		}
	})
}

func (p *Proxy) change(apply func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	apply()
	p.changed.Broadcast()
}

func (p *Proxy) closeLinks() {
	for l := range p.links {
		l.closeLocked()
	}
}

func (p *Proxy) close() {
	for _, listener := range p.listeners {
		_ = listener.Close()
	}
	p.Refuse()
	p.running.Wait()
}

func (p *Proxy) serve() {
	for i, listener := range p.listeners {
		p.running.Go(func() {
			for {
				client, err := listener.Accept()
				if err != nil {
					return
				}
				p.running.Go(func() { p.connect(client, i) })
			}
		})
	}
}
