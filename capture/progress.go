package capture

import (
	"cmp"
	"context"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// A progress record says that targets have all that was committed before its position. DDL is not in the WAL, so that
// is true only once the catalogue has been checked after the progress signal's commit, and the gaps that this finds
// have been published. A check before the signal would miss DDL that commits between the two.
//
// So at each progress signal the stream takes a digest of the catalogue. If it is the one whose gaps have all been
// published, the record follows at once. Otherwise the record is held while another goroutine refreshes the catalogue
// and commits a marker. Every gap that was signalled up to then, also by an earlier session, comes before that marker.
// The record is published there with its own position, since later commits have not been checked. Asking for a new
// record instead would starve targets of progress for as long as a migration goes on.
//
// A check does not see a commit that still waits for a synchronous standby, and neither does any client. A token or a
// time that is taken once it is visible lies after that check, so only a later progress record can meet it.

// progressGate is the stream's part of that.
type progressGate struct {
	// announced is the digest of the catalogue whose gaps have all been published, or empty.
	announced string
	// unchanged is the snapshot of the last check that found that digest.
	unchanged *source.Snapshot
	// held carries a record to announceCatalogue, and busy is set until that has published it.
	held chan *pendingProgress
	busy bool
	// next stands for all the progress signals that have been streamed since then.
	next *pendingProgress
}

// pendingProgress is a progress record that has yet to be published.
type pendingProgress struct {
	schema.Progress
	position schema.Position
}

// merged returns a record that stands for this one and an earlier one, which may be nil.
func (p *pendingProgress) merged(earlier *pendingProgress) *pendingProgress {
	both := *p
	if earlier != nil {
		both.Beat, both.Time = cmp.Or(p.Beat, earlier.Beat), cmp.Or(p.Time, earlier.Time)
		both.Awaited = p.Awaited || earlier.Awaited
	}
	return &both
}

// progress acts on a progress signal.
func (s *stream) progress(ctx context.Context, signalled schema.Progress) error {
	s.noteBeat(signalled)
	gate := &s.gate
	pending := (&pendingProgress{signalled, s.position}).merged(gate.next)
	switch {
	case gate.busy:
		gate.next = pending
		return nil
	case gate.unchanged != nil && gate.unchanged.Sees(s.xid):
		// One check serves every signal that was committed before it, so a backlog or a crowd of requests shares it.
		return s.publishProgress(pending)
	}
	return s.checkProgress(ctx, pending)
}

// checkProgress publishes a progress record if the catalogue is unchanged, and otherwise holds it.
func (s *stream) checkProgress(ctx context.Context, pending *pendingProgress) error {
	s.producer.flush() // earlier changes need not wait for the query
	digest, seen, err := s.catalogue.peek(ctx)
	if err != nil {
		return err
	}
	if digest == s.gate.announced {
		s.gate.unchanged = &seen
		return s.publishProgress(pending)
	}
	s.gate.busy = true
	s.gate.held <- pending
	return nil
}

// announceCatalogue publishes each held record after the gaps that belong before it. It has its own goroutine, because
// a refresh can wait for locks, and changes must flow meanwhile.
func (s *stream) announceCatalogue(ctx context.Context) error {
	for {
		select {
		case pending := <-s.gate.held:
			if err := s.release(ctx, pending); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *session) release(ctx context.Context, pending *pendingProgress) error {
	// The digest is taken first, so that DDL which the refresh misses changes the next one.
	digest, _, err := s.catalogue.peek(ctx)
	if err != nil {
		return err
	}
	if err := s.catalogue.refresh(ctx); err != nil {
		return err
	}
	_, err = s.atMarker(ctx, func(s *stream) error {
		next := s.gate.next
		s.gate.announced, s.gate.busy, s.gate.next = digest, false, nil
		if err := s.publishProgress(pending); err != nil || next == nil {
			return err
		}
		return s.checkProgress(ctx, next)
	})
	return err
}

func (s *stream) publishProgress(pending *pendingProgress) error {
	present := s.position
	defer func() { s.position = present }()
	s.position, pending.Partitions = pending.position, s.producer.partitions
	return s.control(s.progressRecord(pending))
}

// awaitProgress returns once the stream has passed everything that was committed before the call, and holds no
// progress record.
func (s *session) awaitProgress(ctx context.Context) error {
	return retry.Poll(ctx, slowMarker, func() (idle bool, err error) {
		_, err = s.atMarker(ctx, func(s *stream) error {
			idle = !s.gate.busy && len(s.heldProgress) == 0
			return nil
		})
		return idle, err
	})
}
