package ops

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/sink"
)

// errEnough stops a scan or a stream that has given all that was wanted.
var errEnough = errors.New("enough")

// Tail writes each selected change as a line of JSON, without repeats, until the context ends or it has written
// limit of them. It reads from the present, or from the oldest record, and leaves no trace in Kafka.
func Tail(
	ctx context.Context, p *pipeline.Pipeline, s pipeline.Selection, fromStart bool, limit int, w io.Writer,
) error {
	s, err := p.ResolveNames(s)
	if err != nil {
		return err
	}
	spans, err := p.Kafka.Spans(ctx, p.Kafka.Changes)
	if err != nil {
		return err
	}
	if fromStart {
		spans = nil
	}
	// Without --table it also shows the tables that are created while it runs.
	consumer := &sink.Consumer{Config: p.Config, Kafka: p.Kafka, Log: p.Log, Takes: func(table string) bool {
		return len(s.Tables) == 0 && p.Config.Captures(table) && p.CanSelect(table, s.Keys)
	}}
	out := bufio.NewWriter(w)
	err = consumer.Listen(ctx, s.Tables, spans, func(batch *sink.Batch) error {
		for _, change := range inLogOrder(batch) {
			if !among(s.Shards, change.Source) || !among(s.Keys, string(change.Key)) {
				continue
			}
			_, _ = out.Write(change.Value) // Flush reports the error
			_ = out.WriteByte('\n')
			limit--
			if limit == 0 {
				return cmp.Or(out.Flush(), errEnough)
			}
		}
		return out.Flush()
	})
	if errors.Is(err, errEnough) || ctx.Err() != nil {
		return nil
	}
	return err
}

// inLogOrder merges a batch's changes to all tables. A tenant's changes share a partition, so they keep their order.
func inLogOrder(batch *sink.Batch) (changes []*sink.Change) {
	for _, work := range batch.Work {
		changes = append(changes, work.Changes...)
	}
	slices.SortFunc(changes, func(a, b *sink.Change) int {
		return cmp.Or(a.Partition-b.Partition, cmp.Compare(a.Version, b.Version))
	})
	return changes
}

// among tells whether a flag selects a value. A flag that was not given selects all.
func among(selected []string, value string) bool {
	return len(selected) == 0 || slices.Contains(selected, value)
}
