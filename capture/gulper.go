package capture

import (
	"context"
	"net"
	"time"
)

const (
	gulpBytes = 256 << 10
	// A pause aims to find pauseBytes waiting. Linux lets a sender queue 4 MiB at most, and then the walsender stands still.
	pauseBytes            = 2 << 20
	leastPause, mostPause = time.Millisecond, 20 * time.Millisecond
	// A message this fresh shows that the server's socket has nothing older queued.
	freshWithin = 3 * time.Millisecond
	// nearWindow is the receive buffer for a server within nearRoundTrip, at which it still carries over 100 MB a second.
	nearWindow    = 128 << 10
	nearRoundTrip = time.Millisecond
	// silenceLimit is above wal_sender_timeout, within half of which even a busy walsender speaks.
	silenceLimit = 15 * time.Second
	// A walsender says nothing while it encodes one huge row, and would at every attempt. So each silence doubles the limit.
	maxDoublings = 4
)

// gulper reads a walsender's socket in few, large reads.
//
// The walsender sends each message on its own, and a packet for each costs it more than decoding does.
// While the receive window is closed, its kernel only appends them to large segments. So when the stream
// is behind, and latency is lost anyway, the reader empties the sender's queue and then lets the window close.
type gulper struct {
	net.Conn
	// behind and sent, the server's time of the last message, are set by the stream.
	behind bool
	sent   time.Time
	// silences counts the sessions just before this one that ended in silence.
	silences int

	ctx            context.Context
	idle           func()
	buffer, unread []byte
	// transit is the least age of a message so far, as of measured. It includes the difference between the two clocks.
	transit  time.Duration
	measured time.Time
	// pause is the last one, and sincePause counts the bytes read after it.
	pause      time.Duration
	sincePause int
}

// newGulper keeps the window of a near server small, so that it closes soon. A far one needs all that the kernel gives.
func newGulper(conn net.Conn, roundTrip time.Duration) *gulper {
	if tcp, ok := conn.(*net.TCPConn); ok && roundTrip < nearRoundTrip {
		_ = tcp.SetReadBuffer(nearWindow) // without it, reading is only slower
	}
	return &gulper{Conn: conn}
}

// drained tells whether the last message came straight from the walsender. The size of a read cannot: over a network, all are small.
func (g *gulper) drained(now time.Time) bool {
	const clockDrift = 5000 // one part in
	age, first := now.Sub(g.sent), g.measured.IsZero()
	if g.transit += now.Sub(g.measured) / clockDrift; first || age < g.transit {
		g.transit = age
	}
	g.measured = now
	return age-g.transit < freshWithin
}

// stream starts gulping. Reads end with the context, and idle is called whenever all that was read has been used.
func (g *gulper) stream(ctx context.Context, idle func()) (stop func() bool) {
	g.ctx, g.idle, g.buffer = ctx, idle, make([]byte, gulpBytes)
	return context.AfterFunc(ctx, func() { _ = g.SetReadDeadline(time.Now()) })
}

func (g *gulper) Read(p []byte) (int, error) {
	if g.buffer == nil {
		return g.Conn.Read(p)
	}
	if len(g.unread) == 0 {
		if err := g.gulp(); err != nil {
			return 0, err
		}
	}
	n := copy(p, g.unread)
	g.unread = g.unread[n:]
	return n, nil
}

func nextPause(last time.Duration, bytes int) time.Duration {
	return min(mostPause, max(leastPause, last*pauseBytes/time.Duration(max(1, bytes))))
}

func (g *gulper) gulp() error {
	g.idle()
	if g.behind && g.drained(time.Now()) {
		g.pause, g.sincePause = nextPause(g.pause, g.sincePause), 0
		time.Sleep(g.pause)
	}
	// The deadline comes before the check, so that it cannot undo a cancellation.
	if err := g.SetReadDeadline(time.Now().Add(silenceLimit << min(g.silences, maxDoublings))); err != nil {
		return err
	}
	if err := g.ctx.Err(); err != nil {
		return err
	}
	n, err := g.Conn.Read(g.buffer)
	g.unread, g.sincePause = g.buffer[:n], g.sincePause+n
	return err
}
