package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/checkpoint"
)

// resume loads the target's checkpoints and views. A partition with no checkpoint starts at the oldest record.
func (s *session) resume(ctx context.Context, assigned []int) error {
	// A rebuild after a lost topic freezes the views and then resets the checkpoints. Reading the checkpoints first
	// makes sure that reset checkpoints never come with views that are not yet frozen.
	checkpoints, err := s.Target.Checkpoints(ctx)
	if err == nil && s.Tracker != nil {
		err = s.track(checkpoint.Set{}, checkpoints)
	}
	if err != nil {
		return err
	}
	if s.views, err = loadViews(ctx, s.Consumer); err != nil {
		return err
	}
	spans, err := s.Kafka.Spans(ctx, s.Kafka.Changes)
	if err != nil {
		return err
	}
	for _, id := range assigned {
		if id >= len(spans) {
			return fmt.Errorf("topic %s has lost partition %d", s.Kafka.Changes, id)
		}
		s.partitions[id] = &partition{
			State: checkpoint.New(spans[id].First), id: id, pieces: pieces{}, views: s.views, batch: s.batch,
		}
	}
	for _, c := range checkpoints {
		p := s.partitions[c.Partition]
		if p == nil {
			continue
		}
		state, err := checkpoint.Parse(c.Ledger)
		if err != nil {
			return err
		}
		if len(state.Sources) == 0 {
			// It has heard from no shard, so retention cannot have cost it anything.
			state.Next = max(state.Next, p.Next)
		}
		p.State, p.revision = state, c.Revision
		for _, id := range state.Views {
			s.views.ofTable(plainTable(id)) // restores the views that Takes had added
		}
		if err := s.skipLostLog(ctx, p, spans[p.id]); err != nil {
			return err
		}
	}
	s.views.added = func(id string) {
		for _, p := range s.partitions {
			p.AddView(id, s.views.ofSource)
			s.batch.touch(p)
		}
	}
	for _, p := range s.partitions {
		p.read, p.mayHaveEnded = p.Next-p.Rewind, true
		p.SetViews(s.views.ids, s.views.ofSource)
		// Storing a checkpoint at once fences the process that had the partition before.
		s.batch.touch(p)
	}
	s.batch.urgent = true
	err = s.checkLog(ctx)
	if errors.Is(err, ErrLogLost) {
		return errors.Join(err, s.recordLostLog(ctx))
	}
	return err
}

// skipLostLog starts a partition afresh at its end, if the log no longer continues its checkpoint and all the views
// that the checkpoint covers are lost or replaced. That is so after a restore from a dump older than the topic.
func (s *session) skipLostLog(ctx context.Context, p *partition, span broker.Span) error {
	if len(p.Views) == 0 || slices.ContainsFunc(p.Views, s.views.holdsRows) {
		return nil
	}
	err := p.CheckLog(ctx, s.Kafka, s.Target.Name(), p.id, span)
	if errors.Is(err, ErrLogLost) {
		p.State = checkpoint.New(span.Next)
		return nil
	}
	return err
}

// recordLostLog marks the recorded views incomplete in the stored checkpoints, since they will miss changes for good.
// All else in the checkpoints stays, so the next session stops for the same reason.
func (s *session) recordLostLog(ctx context.Context) error {
	stored, err := s.Target.Checkpoints(ctx)
	if err != nil {
		return err
	}
	var batch Batch
	for _, c := range stored {
		state, err := checkpoint.Parse(c.Ledger)
		if err != nil {
			return err
		}
		if p := s.partitions[c.Partition]; p != nil && p.revision == c.Revision && state.LoseViews(s.views.created) {
			c.Revision, c.Ledger, c.Follows = c.Revision+1, state.JSON(), true
			batch.Checkpoints = append(batch.Checkpoints, c)
		}
	}
	if len(batch.Checkpoints) == 0 {
		return nil
	}
	return s.Target.Apply(ctx, &batch)
}

// checkLog gives ErrLogLost if any partition does not continue where this session has got to.
func (s *session) checkLog(ctx context.Context) error {
	spans, err := s.Kafka.Spans(ctx, s.Kafka.Changes)
	if err != nil {
		return err
	}
	for id, p := range s.partitions {
		var span broker.Span
		if id < len(spans) {
			span = spans[id]
		}
		if err := p.CheckLog(ctx, s.Kafka, s.Target.Name(), id, span); err != nil {
			return err
		}
	}
	return nil
}
