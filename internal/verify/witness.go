package verify

import (
	"context"
	"errors"

	"github.com/rs/zerolog"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/sink"
)

// markWritten sets the identities that have a record in the log between the spans' ends and now.
// Reading the shard twice would not do: a row can change and change back.
func (c *Comparison) markWritten(ctx context.Context, before []broker.Span, identities map[string]bool) error {
	now, err := c.Kafka.Spans(ctx, c.Kafka.Changes)
	if err != nil {
		return err
	}
	w := &witness{identities: identities, unread: map[int]int64{}}
	for partition, span := range now {
		w.unread[partition] = span.Next
	}
	listener := sink.Listener{Tables: []string{c.Table}, After: before, Hear: w.hear}
	err = (&sink.Consumer{Config: c.Config, Kafka: c.Kafka, Target: listener, Log: zerolog.Nop()}).ReadAll(ctx)
	if errors.Is(err, errAllRead) {
		return nil
	}
	return err
}

var errAllRead = errors.New("all read")

type witness struct {
	identities map[string]bool
	// unread has the offset to reach in each partition that is not yet there.
	unread map[int]int64
}

func (w *witness) hear(batch *sink.Batch) error {
	var identity []byte
	for _, work := range batch.Work {
		for _, change := range work.Changes {
			identity = change.Table.AppendIdentity(identity[:0], change.Row())
			if _, suspect := w.identities[string(identity)]; suspect {
				w.identities[string(identity)] = true
			}
		}
		if len(work.Sweeps) > 0 {
			for suspect := range w.identities {
				w.identities[suspect] = true
			}
		}
	}
	for _, checkpoint := range batch.Checkpoints {
		ledger, err := sink.ParseLedger(checkpoint.Ledger)
		if err != nil {
			return err
		}
		if ledger.Next >= w.unread[checkpoint.Partition] {
			delete(w.unread, checkpoint.Partition)
		}
	}
	if len(w.unread) == 0 {
		return errAllRead
	}
	return nil
}
