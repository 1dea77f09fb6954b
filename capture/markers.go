package capture

import (
	"context"
	"crypto/rand"
	"sync"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// markers lets other goroutines act at a place in the stream. A marker is a nonce, known to this session
// alone, so a replay or another reader passes it by and publishes nothing there.
type markers struct{ waiting sync.Map }

type marker struct {
	action func(*stream) error
	done   chan error
	commit schema.LSN
}

// atMarker commits a marker, and has the stream run the action, if any, when it gets there.
func (s *session) atMarker(ctx context.Context, action func(*stream) error) (schema.LSN, error) {
	nonce, m := rand.Text(), &marker{action: action, done: make(chan error, 1)}
	s.markers.waiting.Store(nonce, m)
	defer s.markers.waiting.Delete(nonce)
	if err := s.Shard.Send(ctx, s.Shard, source.Signal{Marker: nonce}); err != nil {
		return 0, fatal{err}
	}
	select {
	case err := <-m.done:
		return m.commit, err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func (m *markers) reached(nonce string, s *stream) {
	waiting, ours := m.waiting.LoadAndDelete(nonce)
	if !ours {
		// Another session may have begun a backfill here, which cannot heal the gaps that follow.
		clear(s.gaps)
		return
	}
	found := waiting.(*marker)
	found.commit = s.position.Commit
	var err error
	if found.action != nil {
		err = found.action(s)
	}
	found.done <- err
}

// confirm returns once all that this session has published is sure to be accepted by consumers.
//
// Being stored is not enough: had another reader taken the slot and passed our markers first, our records
// would be dropped as repeats. A marker that is written afterwards and still reaches us rules that out.
func (s *session) confirm(ctx context.Context) error {
	if err := s.producer.awaitStored(ctx); err != nil {
		return err
	}
	_, err := s.atMarker(ctx, nil)
	return err
}

// fatal ends the session. A marker whose commit failed may yet arrive, and must not find its action's memory reused.
type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }
