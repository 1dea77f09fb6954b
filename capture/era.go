package capture

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// evidence is what Kafka, the shard's state and the server each say of the shard's history. If they agree, the slot
// continues exactly from what has been published.
type evidence struct {
	published broker.History
	state     source.State
	slot      source.Slot
	system    string
	timeline  int32
	// fork is the LSN at which the server's timeline branched from the published one, or 0 if it does not descend from
	// it.
	fork schema.LSN
	// flushed is the end of the server's WAL.
	flushed schema.LSN
	// uninterrupted is set if the server has been running since before the published history was written.
	uninterrupted bool
}

const reasonRestored = "the shard was restored from an older copy"

// newEraReason returns why a new era must start, and what targets may assume at its start. The zero schema.Era lets
// them assume nothing. If the present era continues, the reason is empty.
func (e evidence) newEraReason() (reason string, start schema.Era) {
	olderCopy := e.state.Beat < max(e.published.Beat, e.published.Closing)
	// Without the slot, only a server that has not restarted is known not to be a recent disk copy.
	slotLost := schema.Era{SlotLost: e.uninterrupted && e.state.Era == e.published.Era && !olderCopy &&
		e.system == e.published.System && e.timeline == e.published.Timeline && !e.published.Rewound &&
		e.flushed > e.published.Last.LSN}
	switch {
	case e.published.Era == 0:
		return "Kafka has no history of this shard", start
	case !e.slot.Exists:
		return "the replication slot is gone", slotLost
	case e.slot.Lost:
		return "the replication slot was invalidated", slotLost
	case e.state.Era != e.published.Era:
		return "the shard and Kafka disagree on the era", start
	case e.slot.Confirmed > e.state.Acknowledged:
		return "another program made or advanced the replication slot", start
	case e.published.Drained && !olderCopy:
		return "the shard was paused", schema.Era{Drained: true}
	case e.system != e.published.System:
		return "the shard is another database system", start
	case e.published.Rewound:
		return reasonRestored, start
	case e.timeline != e.published.Timeline:
		return "the shard is on another timeline", schema.Era{Fork: e.fork}
	case olderCopy || e.flushed <= e.published.Last.LSN:
		return reasonRestored, start
	}
	return "", e.published.Start
}

// establishEra decides which era the session publishes in, and makes sure that there is a slot to read. It returns the
// number of partitions of the changes topic.
//
// The order of its writes matters: a new era is recorded on the shard, then in Kafka, and only then is a lost slot
// replaced. After a crash at any step, either the two disagree or the slot is still lost, so another era starts. If the
// slot were replaced first, a crash would leave no evidence that changes were missed.
func (s *session) establishEra(ctx context.Context) (partitions int, err error) {
	published, partitions, err := s.readHistory(ctx)
	if err != nil {
		return 0, err
	}
	limited, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	e, err := s.gatherEvidence(limited, published)
	switch {
	case err != nil:
		return 0, err
	case e.state.Paused && e.published.Drained:
		return 0, errPaused // another reader drained it while this one waited for the lock
	case e.published.Removed && e.state.Era != 0:
		return 0, fmt.Errorf(
			"the shard has been removed: take it out of the configuration, or to add it anew, run %s on it and %w",
			s.Shard.Schema.Drop(), pg.ErrNotSetUp)
	}
	if err := s.requireCauseGone(limited, e, partitions); err != nil {
		return 0, err
	}
	reason, start := e.newEraReason()
	s.history = broker.History{Era: e.published.Era, System: e.system, Timeline: e.timeline, Start: start}
	if reason != "" {
		s.history.Era = max(e.published.Era, e.state.Era) + 1
	}
	// A timeline that forked after the last commit must still have it.
	if reason == "" || e.published.Last.LSN < start.Fork {
		s.history.Last = e.published.Last
	}
	if s.history.Last.LSN >= e.slot.Confirmed {
		s.resent = s.history.Last
	}
	if s.history.Beat, err = s.Shard.OpenSession(limited, e.state.Era, s.history.Era, e.published.Beat); err != nil {
		return 0, err
	}
	s.historian = &historian{kafka: s.Kafka, source: s.Shard.Name}
	if err := s.historian.write(limited, func(h *broker.History) { *h = s.history }); err != nil {
		return 0, err
	}
	if reason != "" && s.history.Era > 1 {
		broken := start.Fork == 0 && !start.Drained
		erasStarted.WithLabelValues(s.Shard.Name).Inc()
		s.Log.Warn().Uint64("era", s.history.Era).Str("reason", reason).Bool("history_broken", broken).
			Msg("new era; targets that may have missed changes are incomplete until they are backfilled")
	}
	if !e.slot.Exists || e.slot.Lost {
		if e.slot, err = s.Shard.ReplaceSlot(ctx); err != nil {
			return 0, err
		}
	}
	s.wal.position.Store(uint64(e.slot.Confirmed))
	return partitions, s.Shard.AllowAcknowledging(ctx, s.history.Era, e.slot.Confirmed)
}

// readHistory returns what Kafka says of the shard, with the last commit that it really has, and the number of
// partitions of the changes topic.
func (s *session) readHistory(ctx context.Context) (history broker.History, partitions int, err error) {
	limited, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	state, err := s.Kafka.ReadState(limited)
	history = state.Sources[s.Shard.Name]
	switch {
	case err != nil:
	case state.Partitions == 0:
		err = fmt.Errorf("topic %s is empty: %w", s.Kafka.State, pg.ErrNotSetUp)
	case history.Era != 0 && !history.Drained && !history.Final:
		history.Last, err = s.lastPublished(ctx, history, state.Partitions)
	}
	return history, state.Partitions, err
}

func (s *session) gatherEvidence(ctx context.Context, published broker.History) (e evidence, err error) {
	e.published = published
	if e.state, err = s.Shard.State(ctx); err != nil {
		return e, err
	}
	if e.slot, err = s.Shard.ReadSlot(ctx); err != nil {
		return e, err
	}
	end, err := s.Shard.WALEnd(ctx)
	if err != nil {
		return e, err
	}
	e.uninterrupted = end.Started.Before(time.UnixMilli(published.Written))
	server, err := pglogrepl.IdentifySystem(ctx, s.wal.conn)
	e.system, e.timeline, e.flushed = server.SystemID, server.Timeline, schema.LSN(server.XLogPos)
	if err == nil && e.timeline > max(1, published.Timeline) {
		e.fork, err = s.wal.forkFrom(ctx, published.Timeline, e.timeline)
	}
	return e, err
}

// requireSameSlot runs once the session holds the slot. Between establishEra and then, somebody could have recreated or
// advanced it, which would skip changes.
func (s *session) requireSameSlot(ctx context.Context) error {
	slot, err := s.Shard.ReadSlot(ctx)
	if err == nil && slot.Confirmed > s.wal.acknowledged() {
		return errors.New("the replication slot moved while capture was connecting")
	}
	return err
}
