package capture

import (
	"context"
	"net"
	"time"
)

const (
	readBytes = 256 << 10
	// A pause is sized so that about pauseBytes pile up during it. Linux lets a sender queue at most 4 MiB, and beyond
	// that the walsender would block.
	pauseBytes         = 2 << 20
	minPause, maxPause = time.Millisecond, 20 * time.Millisecond
	// A message that arrives within freshWithin of the best transit time shows that the server has nothing older
	// queued.
	freshWithin = 3 * time.Millisecond
	// nearWindow is the receive buffer for a server whose round trip is below nearRoundTrip. At that distance it still
	// carries over 100 MB a second.
	nearWindow    = 128 << 10
	nearRoundTrip = time.Millisecond
	// silenceLimit is how long a read may wait. It exceeds wal_sender_timeout, and even a busy walsender sends a
	// keepalive within half of that.
	silenceLimit = 15 * time.Second
	// A walsender sends nothing while it encodes one huge row, and would exceed a fixed limit on every attempt. So each
	// session that ends in a timeout doubles the next one's limit, up to maxDoublings times.
	maxDoublings = 4
)

// batchedSocket reads a walsender's socket in few, large reads.
//
// The walsender writes each message separately, and sending a TCP packet for each costs it more than decoding the WAL.
// While our receive window is closed, its kernel only appends the messages to large segments, which is far cheaper. So
// when the stream is behind, and latency does not matter, this reads until the sender's queue is empty and then pauses
// to let the window close.
type batchedSocket struct {
	net.Conn
	// The stream sets behind while it is catching up, and sent to the server's timestamp on the last message.
	behind bool
	sent   time.Time
	// silences counts the consecutive sessions before this one that ended in a read timeout.
	silences int

	ctx            context.Context
	idle           func()
	buffer, unread []byte
	// transit is the shortest time that a message has taken to arrive, as of measured. It includes the offset between
	// the server's clock and ours, and is raised slowly to allow for their drift.
	transit  time.Duration
	measured time.Time
	// pause is the length of the last pause, and sincePause counts the bytes read after it.
	pause      time.Duration
	sincePause int
}

// newBatchedSocket shrinks the receive window for a nearby server, so that it closes early in a pause. A distant server
// needs the kernel's full window for its throughput.
func newBatchedSocket(conn net.Conn, roundTrip time.Duration) *batchedSocket {
	if tcp, ok := conn.(*net.TCPConn); ok && roundTrip < nearRoundTrip {
		_ = tcp.SetReadBuffer(nearWindow) // without it, reading is only slower
	}
	return &batchedSocket{Conn: conn}
}

// senderIsEmpty tells, from the last message's age, whether it came straight from the walsender without queueing. The
// size of a read would not show that, since over a network all reads are small.
func (c *batchedSocket) senderIsEmpty(now time.Time) bool {
	const clockDrift = 5000 // the clocks may drift apart by one part in this many
	age, first := now.Sub(c.sent), c.measured.IsZero()
	c.transit += now.Sub(c.measured) / clockDrift
	if first || age < c.transit {
		c.transit = age
	}
	c.measured = now
	return age-c.transit < freshWithin
}

// startBatching switches from plain reads, which the handshake uses, to batched ones. Reads fail once the context ends.
// idle is called before each read from the network, when everything read so far has been processed.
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
	// Set the deadline before checking the context. In the other order, it could overwrite the deadline by which a
	// cancellation interrupts the read.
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
