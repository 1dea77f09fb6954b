package sink

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/schema"
)

// partition turns one partition's records into work, and keeps its ledger in step.
type partition struct {
	*checkpoint.State
	id       int
	revision int64
	pieces   pieces
	// read is the offset after the last record seen. It is below Next while pieces are read again.
	read  int64
	views *views
	batch *builder
}

type headers struct{ position, table, schema, backfill, piece, control []byte }

func readHeaders(record *broker.Record) (h headers) {
	for name, value := range record.Headers() {
		switch string(name) {
		case schema.HeaderPosition:
			h.position = value
		case schema.HeaderTable:
			h.table = value
		case schema.HeaderSchema:
			h.schema = value
		case schema.HeaderBackfill:
			h.backfill = value
		case schema.HeaderPiece:
			h.piece = value
		case schema.HeaderControl:
			h.control = value
		}
	}
	return h
}

// parseControl gives nil for a record that is a change.
func parseControl(header []byte) (*schema.Control, error) {
	if header == nil {
		return nil, nil
	}
	var control *schema.Control
	if err := json.Unmarshal(header, &control); err != nil || control == nil {
		return nil, schema.ErrMalformed
	}
	return control, nil
}

func (p *partition) checkpoint() Checkpoint {
	p.revision++
	if p.read >= p.Next {
		p.Rewind = p.pieces.rewind(p.Next)
	}
	return Checkpoint{Partition: p.id, Revision: p.revision, Ledger: p.JSON(), Follows: true}
}

func (p *partition) accept(ctx context.Context, record *broker.Record) error {
	h := readHeaders(record)
	covered := record.Offset < p.Next
	p.read = record.Offset + 1
	// A checkpoint never falls within a Kafka batch.
	if !covered && record.Last {
		p.Next, p.Last = record.Offset+1, checkpoint.Checksum(record)
	}
	// Another program's record, with no position at all, is not allowed to stop every target.
	if h.position == nil || covered && h.piece == nil {
		return nil
	}
	if err := p.acceptOurs(ctx, record, h); err != nil {
		return fmt.Errorf("partition %d, offset %d: %w", p.id, record.Offset, err)
	}
	return nil
}

func (p *partition) acceptOurs(ctx context.Context, record *broker.Record, h headers) error {
	name, position, err := schema.ParsePosition(h.position)
	if err != nil {
		return err
	}
	control, err := parseControl(h.control)
	if err != nil {
		return err
	}
	source := p.views.source(name)
	from := p.sourceIn(source, position.Era, control)
	switch {
	case position.Era < from.Highest.Era, control != nil && control.Era != nil:
		return nil
	case control != nil && control.Progress != nil:
		p.progress(source, from, position, control.Progress)
		return nil
	case position.Compare(from.Highest) <= 0:
		p.batch.repeats++
		return nil
	}
	value := record.Value
	if h.piece != nil {
		piece, err := schema.ParsePiece(h.piece)
		if err != nil {
			return err
		}
		if value, err = p.pieces.add(source, position, piece, record.Offset, value); value == nil {
			return err
		}
		if p.batch.pack == nil {
			p.batch.size += len(value)
		}
	}
	from.Highest = position
	if len(p.pieces) > 0 {
		next := position
		next.Part++
		p.pieces.abandon(source, next)
	}
	if control != nil {
		p.batch.urgent = true
		p.batch.size += len(h.control)
		return p.control(ctx, source, from, control, record.Offset)
	}
	return p.change(ctx, from, h, Change{
		Key: record.Key, Value: value, Source: source, Position: position, Partition: p.id, Version: record.Offset,
	})
}

// from finds a source's from, and brings it into the record's era if that is later.
func (p *partition) sourceIn(source string, era uint64, control *schema.Control) *checkpoint.Source {
	from := p.Sources[source]
	switch {
	case from == nil:
		from = &checkpoint.Source{Highest: schema.Position{Era: era}, Missing: p.views.expected(source), Unfilled: p.views.expected(source)}
		p.Sources[source] = from
	case era > from.Highest.Era:
		var start schema.Era
		if control != nil && control.Era != nil {
			start = *control.Era
		}
		from.EnterEra(era, start, p.views.expected(source))
		p.pieces.abandon(source, schema.Position{Era: era})
		p.batch.urgent = true
	}
	return from
}

func (p *partition) progress(source string, from *checkpoint.Source, position schema.Position, progress *schema.Progress) {
	p.Partitions = progress.Partitions
	from.Through, from.Beat = max(from.Through, position.Commit), max(from.Beat, progress.Beat)
	if progress.Time.After(from.Time) {
		from.Time = progress.Time
	}
	// The transaction that commits at this very LSN is still to come.
	p.pieces.abandon(source, schema.Position{Era: position.Era, Commit: position.Commit})
	if progress.Awaited {
		p.batch.urgent, p.batch.awaited = true, true
	}
	var tables []string
	for _, id := range from.Missing {
		if view := p.views.byID[id]; view != nil && from.NeedsBackfill(id) {
			tables = append(tables, view.Table)
		}
	}
	// Only a view that is whole has anything to lose by the lag.
	hold := p.views.pace.MaxLag > 0 && len(from.Open) > 0 && len(from.Missing) < len(p.views.expected(source)) &&
		time.Since(from.Time) > p.views.pace.MaxLag
	if len(tables) > 0 || hold {
		p.batch.needs[source] = need{tables, schema.Position{Era: position.Era, Commit: from.Through}, hold}
	}
}

func (p *partition) change(ctx context.Context, from *checkpoint.Source, h headers, change Change) error {
	views := p.views.byTable[string(h.table)]
	if len(views) == 0 && p.views.takes != nil {
		views = p.views.of(string(h.table))
	}
	if len(views) == 0 {
		return nil
	}
	var open *checkpoint.Backfill
	if h.backfill != nil {
		id, _ := strconv.ParseInt(string(h.backfill), 10, 64)
		if open = from.Open[id]; open == nil {
			return nil // it is for other targets
		}
	}
	shape, err := p.views.shape(ctx, h.schema)
	if err != nil {
		return err
	}
	change.Table = shape.on(change.Source)
	change.Reloading = open != nil || len(from.Open) > 0 && from.Backfilling(shape.table.Name)
	change.FirstLoad = change.Reloading && len(from.Unfilled) > 0 &&
		!slices.ContainsFunc(views, func(v *view) bool { return !slices.Contains(from.Unfilled, v.id) })
	decoded, err := p.batch.decode(&change)
	if err != nil {
		return err
	}
	for _, view := range views {
		switch reason := shape.refusals[view]; {
		case reason != "":
			p.batch.reshaped = p.batch.reshaped || from.Paused[view.id] == ""
			from.Pause(view.id, reason)
		case open == nil || slices.Contains(open.Views, view.id):
			if err := p.batch.add(ctx, view, decoded); err != nil {
				return err
			}
		}
	}
	return nil
}
