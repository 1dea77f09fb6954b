package stacktest

import (
	"bytes"
	"net"
	"time"
)

const (
	toServer = iota
	toClient
)

// link is one proxied connection. It is open while it is in proxy.links, and
// the proxy's mutex guards it.
type link struct {
	proxy          *Proxy
	client, server net.Conn
	lostResponse   bool
}

// packet is data on its way.
type packet struct {
	data []byte
	due  time.Time
}

func (p *Proxy) connect(client net.Conn, listener int) {
	defer client.Close()
	p.mu.Lock()
	target, refused := p.targets[listener], p.faults.refuse
	p.mu.Unlock()
	if refused {
		return
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	l := &link{proxy: p, client: client, server: server}
	p.change(func() {
		p.links[l] = true
		if p.faults.refuse { // set while dialling
			l.closeLocked()
		}
	})
	readResponse := p.readResponse
	if readResponse == nil {
		readResponse = newChunkReader()
	}
	p.running.Go(func() { l.forward(toServer, client, server, newChunkReader()) })
	l.forward(toClient, server, client, readResponse)
}

// forward reads ahead of its writes, so that a delay adds latency without limiting throughput.
func (l *link) forward(direction int, from, to net.Conn, read func(net.Conn) ([]byte, error)) {
	packets := make(chan packet, 256)
	l.proxy.running.Go(func() {
		defer close(packets)
		for {
			data, err := read(from)
			if err != nil {
				return
			}
			l.proxy.mu.Lock()
			due := time.Now().Add(l.proxy.faults.delay[direction])
			l.proxy.mu.Unlock()
			packets <- packet{data: data, due: due}
		}
	})
	for next := range packets {
		if l.mayDeliver(direction, next) {
			_, _ = to.Write(next.data) // the other direction sees a broken connection, and closes the link
		}
	}
	l.proxy.change(func() {
		l.waitOutBlackHole()
		l.closeLocked()
	})
}

// mayDeliver waits until a packet is due and the way is clear.
func (l *link) mayDeliver(direction int, next packet) bool {
	p := l.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.links[l] && time.Now().Before(next.due) {
		alarm := time.AfterFunc(time.Until(next.due), func() { p.change(func() {}) })
		p.changed.Wait()
		alarm.Stop()
	}
	if direction == toServer {
		l.waitAtBreakpoint(next.data)
	}
	l.waitOutBlackHole()
	if direction == toClient && p.faults.dropResponses {
		l.lostResponse = true
		return false
	}
	return p.links[l]
}

func (l *link) waitAtBreakpoint(request []byte) {
	b := l.proxy.faults.breakpoint
	if b == nil || !b.pattern.Match(request) {
		return
	}
	if b.remaining == 0 {
		close(b.reached)
	}
	b.remaining--
	for b.remaining < 0 && l.proxy.faults.breakpoint == b && l.proxy.links[l] {
		l.proxy.changed.Wait()
	}
}

func (l *link) waitOutBlackHole() {
	for l.proxy.faults.blackHole && l.proxy.links[l] {
		l.proxy.changed.Wait()
	}
}

func (l *link) closeLocked() {
	delete(l.proxy.links, l)
	_ = l.client.Close()
	_ = l.server.Close()
}

func newChunkReader() func(net.Conn) ([]byte, error) {
	buffer := make([]byte, 64<<10)
	return func(conn net.Conn) ([]byte, error) {
		n, err := conn.Read(buffer)
		return bytes.Clone(buffer[:n]), err
	}
}
