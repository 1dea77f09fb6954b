package sink

import (
	"context"
	"errors"
	"fmt"

	"github.com/shardstream/shardstream/internal/broker"
)

// ErrLogLost means that the topic no longer continues where a target's checkpoint ends.
var ErrLogLost = errors.New("the topic was made anew or truncated, or retention has passed this target")

// CheckLog makes sure that the partition still holds the last record that the ledger covers, or at least the next.
func (l *Ledger) CheckLog(ctx context.Context, kafka *broker.Client, target string, partition int, span broker.Span) error {
	intact := span.First <= l.Next-l.Rewind && l.Next <= span.Next
	if intact && l.Last != 0 && span.First < l.Next {
		intact = false
		err := kafka.ReadSpan(ctx, kafka.Changes, partition, broker.Span{First: l.Next - 1, Next: l.Next}, func(record *broker.Record) error {
			intact = checksum(record, readHeaders(record)) == l.Last
			return nil
		})
		if err != nil {
			return err
		}
	}
	if !intact {
		return fmt.Errorf("partition %d at offset %d: %w: run `shardstream rebuild %s`", partition, l.Next, ErrLogLost, target)
	}
	return nil
}

// resume loads the partitions' ledgers. A target with none starts at the oldest record.
func (r *reading) resume(ctx context.Context, assigned []int) error {
	// Checkpoints come first: a rebuild freezes views before it resets them.
	checkpoints, err := r.Target.Checkpoints(ctx)
	if err != nil {
		return err
	}
	if r.views, err = loadViews(ctx, r.Consumer); err != nil {
		return err
	}
	spans, err := r.Kafka.Spans(ctx, r.Kafka.Changes)
	if err != nil {
		return err
	}
	for _, id := range assigned {
		if id >= len(spans) {
			return fmt.Errorf("topic %s has lost partition %d", r.Kafka.Changes, id)
		}
		r.partitions[id] = &partition{Ledger: NewLedger(spans[id].First), id: id, pieces: pieces{}, views: r.views, batch: r.batch}
	}
	for _, checkpoint := range checkpoints {
		if p := r.partitions[checkpoint.Partition]; p != nil {
			ledger, err := ParseLedger(checkpoint.Ledger)
			if err != nil {
				return err
			}
			if len(ledger.Sources) == 0 {
				ledger.Next = max(ledger.Next, p.Next) // it has nothing to lose
			}
			p.Ledger, p.revision = ledger, checkpoint.Revision
			for _, id := range ledger.Views {
				r.views.of(plainTable(id))
			}
		}
	}
	r.views.added = func(id string) {
		for _, p := range r.partitions {
			p.adopt(id, r.views.expected)
			r.batch.touch(p)
		}
	}
	for _, p := range r.partitions {
		p.read = p.Next - p.Rewind
		p.track(r.views.ids, r.views.expected)
		// Writing each checkpoint at once fences the partition's last writer.
		r.batch.touch(p)
	}
	r.batch.urgent = true
	return r.checkLog(ctx)
}

func (r *reading) checkLog(ctx context.Context) error {
	spans, err := r.Kafka.Spans(ctx, r.Kafka.Changes)
	if err != nil {
		return err
	}
	for id, p := range r.partitions {
		var span broker.Span
		if id < len(spans) {
			span = spans[id]
		}
		if err := p.CheckLog(ctx, r.Kafka, r.Target.Name(), id, span); err != nil {
			return err
		}
	}
	return nil
}
