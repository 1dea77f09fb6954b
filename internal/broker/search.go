package broker

import (
	"context"
	"time"

	"github.com/segmentio/kafka-go"
)

// LastRecord returns the last record of a span that matches, or nil. It reads backwards in growing steps, so its cost
// depends on how far from the end that record is.
func (c *Client) LastRecord(
	ctx context.Context, topic string, partition int, span Span, matches func(*Record) bool,
) (last *Record, err error) {
	const firstStep, largestStep = 64, 1 << 16
	for step := int64(firstStep); last == nil && err == nil && span.First < span.Next; step = min(4*step, largestStep) {
		part := Span{max(span.First, span.Next-step), span.Next}
		span.Next = part.First
		err = c.ReadSpan(ctx, topic, partition, part, func(r *Record) error {
			if matches(r) {
				found := *r
				last = &found
			}
			return nil
		})
	}
	return last, err
}

// SpansBetween is Spans for the records that were written between two times.
func (c *Client) SpansBetween(ctx context.Context, topic string, from, to time.Time) ([]Span, error) {
	spans, err := c.Spans(ctx, topic)
	if err != nil {
		return nil, err
	}
	firsts, err := c.offsetsAt(ctx, topic, spans, from)
	if err != nil {
		return nil, err
	}
	nexts, err := c.offsetsAt(ctx, topic, spans, to)
	if err != nil {
		return nil, err
	}
	for p := range spans {
		spans[p] = Span{firsts[p], nexts[p]}
	}
	return spans, nil
}

// offsetsAt gives the offset of each partition's first record from a time on, or else the end of its span.
func (c *Client) offsetsAt(ctx context.Context, topic string, spans []Span, at time.Time) ([]int64, error) {
	offsets, asked := make([]int64, len(spans)), make([]kafka.OffsetRequest, len(spans))
	for p, span := range spans {
		offsets[p], asked[p] = span.Next, kafka.TimeOffsetOf(p, at)
	}
	if at.After(time.Now()) {
		return offsets, nil
	}
	res, err := c.admin.ListOffsets(ctx, &kafka.ListOffsetsRequest{
		Topics: map[string][]kafka.OffsetRequest{topic: asked},
	})
	if err != nil {
		return nil, c.failed("offsets of "+topic, err)
	}
	for _, p := range res.Topics[topic] {
		if p.Error != nil {
			return nil, c.failed("offsets of "+topic, p.Error)
		}
		for offset := range p.Offsets {
			if offset >= 0 {
				offsets[p.Partition] = min(offset, offsets[p.Partition])
			}
		}
	}
	return offsets, nil
}
