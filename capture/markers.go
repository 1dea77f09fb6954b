package capture

import (
	"context"
	"crypto/rand"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

type marker struct {
	action func(*stream) error
	done   chan error
	commit schema.LSN
}

// atMarker commits a marker, and has the stream run the action, if any, when it gets there.
func (s *session) atMarker(ctx context.Context, action func(*stream) error) (schema.LSN, error) {
	nonce, m := rand.Text(), &marker{action: action, done: make(chan error, 1)}
	s.markers.Store(nonce, m)
	defer s.markers.Delete(nonce)
	if err := s.Shard.Signal(ctx, source.Signal{Marker: nonce}); err != nil {
		return 0, fatal{err}
	}
	select {
	case err := <-m.done:
		return m.commit, err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// awaitStream returns once the stream has passed everything that was committed before the call.
func (s *session) awaitStream(ctx context.Context) error {
	_, err := s.atMarker(ctx, func(*stream) error { return nil })
	return err
}

func (s *stream) reachMarker(nonce string) {
	waiting, ours := s.markers.LoadAndDelete(nonce)
	if !ours {
		// Another session may have begun a backfill here, which cannot heal the gaps that follow.
		clear(s.gaps)
		return
	}
	found := waiting.(*marker)
	found.commit = s.position.Commit
	found.done <- found.action(s)
}

// confirm returns once all that this session has published is sure to be accepted by consumers.
//
// Being stored is not enough: had another reader taken the slot and passed our markers first, our records
// would be dropped as repeats. A marker that is written afterwards and still reaches us rules that out.
func (s *session) confirm(ctx context.Context) error {
	if err := s.producer.awaitStored(ctx); err != nil {
		return err
	}
	return s.awaitStream(ctx)
}

// fatal ends the session. A marker whose commit failed may yet arrive, and must not find its action's memory reused.
type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }
