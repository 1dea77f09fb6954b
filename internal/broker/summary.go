package broker

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/shardstream/shardstream/internal/blame"
)

// The state topic gets a record for each shard each second. Compaction may be off, or far behind, so capture also
// writes summaries there. A reader finds the last one, and reads only what that does not cover.

const (
	summaryKey = "summary"
	// summaryEvery is how many histories a process writes between two summaries.
	summaryEvery = 500
	// summaryReach is how far from the end a summary is looked for. Without one, the topic is read from its start.
	summaryReach = 50_000
	// summaryStep is how many offsets of such a long read are lost if it is interrupted.
	summaryStep = 500_000
)

// summary is the State that all records before an offset add up to.
type summary struct {
	Format int   `json:"format"`
	Next   int64 `json:"next"`
	State  State `json:"state"`
}

// summarizer is a Client's part in writing summaries.
type summarizer struct {
	turn *semaphore.Weighted
	// histories counts the client's writes, and due is the count from which on the next summary is due.
	histories, due atomic.Int64
}

// lastSummary returns the last summary, which may be empty, and the offsets that it does not cover.
func (c *Client) lastSummary(ctx context.Context) (last summary, unread Span, err error) {
	last = summary{Format: stateFormat, State: State{Sources: map[string]History{}}}
	spans, err := c.Spans(ctx, c.State)
	if err != nil {
		return last, unread, err
	}
	unread = spans[0]
	if unread.First == 0 && unread.Next < summaryEvery {
		return last, unread, nil
	}
	recent := Span{max(unread.First, unread.Next-summaryReach), unread.Next}
	record, err := c.LastRecord(ctx, c.State, 0, recent, func(r *Record) bool { return string(r.Key) == summaryKey })
	if record == nil || err != nil {
		return last, unread, err
	}
	if json.Unmarshal(record.Value, &last) != nil || last.Format != stateFormat {
		return last, unread, fmt.Errorf("topic %s: %w", c.State, errStateFormat)
	}
	// In a copy of the topic, such as a mirror, the offsets may be others than the summary's writer saw.
	if last.Next <= record.Offset {
		unread.First = max(unread.First, last.Next)
	}
	return last, unread, nil
}

// advance adds the records of a span to a summary.
func (c *Client) advance(ctx context.Context, s *summary, span Span) error {
	s.Next = span.Next
	return c.ReadSpan(ctx, c.State, 0, span, func(r *Record) error {
		return blame.On("topic "+c.State, s.State.apply(r))
	})
}

// SummarizeState writes a summary if one is due, and is otherwise free. One is due at a client's first call. That takes
// long on a large topic with no summary, so give it no deadline. Concurrent calls share the work.
func (c *Client) SummarizeState(ctx context.Context) error {
	s := &c.summaries
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.turn.Release(1)
	written := s.histories.Load()
	if written < s.due.Load() {
		return nil
	}
	read, unread, err := c.lastSummary(ctx)
	for err == nil && unread.Next-unread.First >= summaryEvery {
		step := Span{unread.First, min(unread.Next, unread.First+summaryStep)}
		unread.First = step.Next
		if err = c.advance(ctx, &read, step); err == nil {
			err = c.putState(ctx, summaryKey, read)
		}
	}
	if err == nil {
		s.due.Store(written + summaryEvery)
	}
	return err
}
