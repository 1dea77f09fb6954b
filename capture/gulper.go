package capture

import (
	"context"
	"net"
	"time"
)

const (
	gulpBytes = 512 << 10
	gulpPause = 2 * time.Millisecond
	// silenceLimit is above wal_sender_timeout, within half of which even a busy walsender speaks.
	silenceLimit = 15 * time.Second
	// A walsender says nothing while it encodes one huge row, and would at every attempt. So each silence doubles the limit.
	maxDoublings = 4
)

// gulper reads a walsender's socket in few, large reads.
//
// The walsender sends each message on its own, and waking an eager reader for each costs it more than decoding.
// So while the stream is behind, and latency is lost anyway, the reader lets the socket fill first.
type gulper struct {
	net.Conn
	// behind is set by the stream.
	behind bool
	// silences counts the sessions just before this one that ended in silence.
	silences int

	ctx            context.Context
	idle           func()
	buffer, unread []byte
	short          bool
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

func (g *gulper) gulp() error {
	g.idle()
	if g.behind && g.short {
		time.Sleep(gulpPause)
	}
	// The deadline comes before the check, so that it cannot undo a cancellation.
	if err := g.SetReadDeadline(time.Now().Add(silenceLimit << min(g.silences, maxDoublings))); err != nil {
		return err
	}
	if err := g.ctx.Err(); err != nil {
		return err
	}
	n, err := g.Conn.Read(g.buffer)
	g.unread, g.short = g.buffer[:n], n < len(g.buffer)/2
	return err
}
