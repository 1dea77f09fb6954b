package admin

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/shardstream/shardstream/sink"
)

var errEnough = errors.New("enough changes")

// Tail writes each selected change as a line of JSON, without repeats, until the context ends or it has written
// limit of them. It reads from the present, or from the oldest record, and leaves no trace in Kafka.
func (p *Pipeline) Tail(ctx context.Context, s Selection, fromStart bool, limit int, out io.Writer) error {
	takes := p.takes(s)
	s, err := p.resolveNames(s)
	if err != nil {
		return err
	}
	spans, err := p.Kafka.Spans(ctx, p.Kafka.Changes)
	if err != nil {
		return err
	}
	t := &tail{selection: s, left: limit, out: bufio.NewWriter(out)}
	if fromStart {
		spans = nil
	}
	err = (&sink.Consumer{Config: p.Config, Kafka: p.Kafka, Takes: takes, Log: p.Log}).Listen(ctx, s.Tables, spans, t.print)
	if errors.Is(err, errEnough) || ctx.Err() != nil {
		return nil
	}
	return err
}

// takes accepts all tables, present and future, that a selection without any covers.
func (p *Pipeline) takes(s Selection) func(table string) bool {
	return func(table string) bool {
		entry, captured := p.Config.Table(table)
		return captured && len(s.Tables) == 0 && (len(s.Keys) == 0 || entry.Keyed())
	}
}

type tail struct {
	selection Selection
	left      int
	out       *bufio.Writer
}

func (t *tail) print(batch *sink.Batch) error {
	var changes []*sink.Change
	for _, work := range batch.Work {
		changes = append(changes, work.Changes...)
	}
	// A tenant's changes are in one partition, so this keeps their order across tables.
	slices.SortFunc(changes, func(a, b *sink.Change) int { return cmp.Or(a.Partition-b.Partition, cmp.Compare(a.Version, b.Version)) })
	for _, change := range changes {
		if s := t.selection; !slices.Contains(s.Shards, change.Source) || len(s.Keys) > 0 && !slices.Contains(s.Keys, string(change.Key)) {
			continue
		}
		_, _ = t.out.Write(change.Value) // Flush reports the error
		_ = t.out.WriteByte('\n')
		if t.left--; t.left == 0 {
			return cmp.Or(t.out.Flush(), errEnough)
		}
	}
	return t.out.Flush()
}
