package capture

import (
	"context"
	"net"
	"time"
)

const (
	readBytes = 256 << 10
	// A pause aims to find pauseBytes waiting. Linux lets a sender queue 4 MiB at most, and then the walsender stands still.
	pauseBytes         = 2 << 20
	minPause, maxPause = time.Millisecond, 20 * time.Millisecond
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
type batchedSocket struct {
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

// newBatchedSocket keeps the window of a near server small, so that it closes soon. A far one needs all that the kernel gives.
func newBatchedSocket(conn net.Conn, roundTrip time.Duration) *batchedSocket {
	if tcp, ok := conn.(*net.TCPConn); ok && roundTrip < nearRoundTrip {
		_ = tcp.SetReadBuffer(nearWindow) // without it, reading is only slower
	}
	return &batchedSocket{Conn: conn}
}

// drained tells whether the last message came straight from the walsender. The size of a read cannot: over a network, all are small.
func (c *batchedSocket) senderIsEmpty(now time.Time) bool {
	const clockDrift = 5000 // one part in
	age, first := now.Sub(c.sent), c.measured.IsZero()
	c.transit += now.Sub(c.measured) / clockDrift
	if first || age < c.transit {
		c.transit = age
	}
	c.measured = now
	return age-c.transit < freshWithin
}

// stream starts gulping. Reads end with the context, and idle is called whenever all that was read has been used.
func (c *batchedSocket) startBatching(ctx context.Context, idle func()) (stop func() bool) {
	c.ctx, c.idle, c.buffer = ctx, idle, make([]byte, readBytes)
	return context.AfterFunc(ctx, func() { _ = c.SetReadDeadline(time.Now()) })
}

func (c *batchedSocket) Read(p []byte) (int, error) {
	if c.buffer == nil {
		return c.Conn.Read(p)
	}
	if len(c.unread) == 0 {
		if err := c.fill(); err != nil {
			return 0, err
		}
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func nextPause(last time.Duration, bytes int) time.Duration {
	return min(maxPause, max(minPause, last*pauseBytes/time.Duration(max(1, bytes))))
}

func (c *batchedSocket) fill() error {
	c.idle()
	if c.behind && c.senderIsEmpty(time.Now()) {
		c.pause, c.sincePause = nextPause(c.pause, c.sincePause), 0
		time.Sleep(c.pause)
	}
	// The deadline comes before the check, so that it cannot undo a cancellation.
	if err := c.SetReadDeadline(time.Now().Add(silenceLimit << min(c.silences, maxDoublings))); err != nil {
		return err
	}
	if err := c.ctx.Err(); err != nil {
		return err
	}
	n, err := c.Conn.Read(c.buffer)
	c.unread, c.sincePause = c.buffer[:n], c.sincePause+n
	return err
}
