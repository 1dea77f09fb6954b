package capture

import (
	"context"
	"crypto/rand"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// A marker lets another goroutine run an action in the stream, at a definite place in the WAL. It is a signal that
// holds a nonce. Only the session that wrote the nonce knows it, so a replay, or another reader, publishes nothing
// there.
type marker struct {
	action func(*stream) error
	// done is closed once the action has run, at the LSN commit and with the result err.
	done   chan struct{}
	commit schema.LSN
	err    error
}

// atMarker commits a marker, and waits for the stream to reach it and run the action. It returns the marker's commit
// LSN.
func (s *session) atMarker(ctx context.Context, action func(*stream) error) (schema.LSN, error) {
	return s.awaitMarker(ctx, action, func(nonce string) error {
		return s.Shard.Signal(ctx, source.Signal{Marker: nonce})
	})
}

// awaitMarker is atMarker with the function that commits the marker. However it returns, the action is not running and
// will not run later, so the caller may reuse the action's data.
func (s *session) awaitMarker(
	ctx context.Context, action func(*stream) error, commit func(nonce string) error,
) (schema.LSN, error) {
	nonce, m := rand.Text(), &marker{action: action, done: make(chan struct{})}
	s.markers.Store(nonce, m)
	defer func() {
		if _, waiting := s.markers.LoadAndDelete(nonce); !waiting {
			<-m.done
		}
	}()
	if err := commit(nonce); err != nil {
		return 0, fatal{err}
	}
	select {
	case <-m.done:
		return m.commit, m.err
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
		// The marker is another session's, which may have begun a backfill here. That backfill does not cover changes
		// that are lost after this point, so they need new gaps.
		clear(s.gaps)
		return
	}
	found := waiting.(*marker)
	found.commit, found.err = s.position.Commit, found.action(s)
	close(found.done)
}

// confirm returns once consumers are certain to accept everything that this session has published.
//
// Being stored in Kafka is not enough. If another reader had taken over the slot and published past our markers, our
// records would arrive with lower positions and be dropped as repeats. A marker that is written after they are stored,
// and still reaches our stream, proves that we held the slot until then.
func (s *session) confirm(ctx context.Context) error {
	if err := s.producer.awaitStored(ctx); err != nil {
		return err
	}
	return s.awaitStream(ctx)
}

// fatal wraps an error that must end the session, where a backfill would otherwise just be retried. For example, the
// action of a marker whose commit reported an error may have run, and the job cannot tell what it has published.
type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }
