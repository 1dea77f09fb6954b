package sink

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/schema"
)

// partition turns one Kafka partition's records into the work of a batch, and keeps its checkpoint in step with that.
type partition struct {
	*checkpoint.State
	id       int
	revision int64
	pieces   pieces
	// read is the offset after the last record seen. After a restart it is below Next while the pieces of an
	// unfinished value are read again.
	read int64
	// idle is set while the partition has had nothing but progress records since its last checkpoint.
	idle  bool
	views *views
	batch *builder
	// mayHaveEnded is unset only while no open backfill waits for the steps of its sweep.
	mayHaveEnded bool
}

type headers struct {
	position, table, schema, backfill, repair, omitted, encoding, lossy, piece, control, unfinished []byte
}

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
		case schema.HeaderRepair:
			h.repair = value
		case schema.HeaderOmitted:
			h.omitted = value
		case schema.HeaderEncoding:
			h.encoding = value
		case schema.HeaderLossy:
			h.lossy = value
		case schema.HeaderPiece:
			h.piece = value
		case schema.HeaderControl:
			h.control = value
		case schema.HeaderUnfinished:
			h.unfinished = value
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

// lastProgress has each source's last progress record. Every partition has the same one, and parsing it once for each
// would be most of an idle consumer's work.
type lastProgress map[string]parsedControl

type parsedControl struct {
	header  string
	control *schema.Control
}

// parse is parseControl. The result must not be changed.
func (l lastProgress) parse(source string, header []byte) (*schema.Control, error) {
	if header == nil {
		return nil, nil
	}
	if last, known := l[source]; known && last.header == string(header) {
		return last.control, nil
	}
	control, err := parseControl(header)
	if err == nil && control.Progress != nil {
		l[source] = parsedControl{string(header), control}
	}
	return control, err
}

// nextCheckpoint covers all records accepted so far.
func (p *partition) nextCheckpoint() Checkpoint {
	p.revision++
	if p.read >= p.Next {
		p.Rewind = p.pieces.rewind(p.Next)
	}
	next := Checkpoint{Partition: p.id, Revision: p.revision, Follows: true}
	if p.idle && p.views.pace.IdleParts {
		next.Ledger = p.Parts().Join()
	} else {
		next.Ledger = p.JSON()
	}
	p.idle = true
	return next
}

// accept takes the partition's next record.
func (p *partition) accept(ctx context.Context, record *broker.Record) error {
	h := readHeaders(record)
	alreadyApplied := record.Offset < p.Next
	if record.Offset > p.read {
		p.loseRecords()
	}
	p.read = record.Offset + 1
	// A checkpoint never falls within a Kafka batch.
	if !alreadyApplied && record.Last {
		p.Next, p.Last = record.Offset+1, checkpoint.Checksum(record)
	}
	// A record with no position is another program's. It is skipped, or it would stop every target for good.
	if h.position == nil || alreadyApplied && h.piece == nil {
		return nil
	}
	if err := p.dispatch(ctx, record, h); err != nil {
		return fmt.Errorf("partition %d, offset %d: %w", p.id, record.Offset, err)
	}
	return nil
}

// loseRecords answers a hole in the partition's offsets, which only compaction leaves. The records that it removed
// could have been of any source and table.
func (p *partition) loseRecords() {
	for name, source := range p.Sources {
		for _, view := range p.views.ofSource(name) {
			source.Lose(view)
		}
	}
	p.batch.urgent = true
}

// dispatch drops duplicates, joins pieces, and passes what is left to the feed of the record's source.
func (p *partition) dispatch(ctx context.Context, record *broker.Record, h headers) error {
	name, position, err := schema.ParsePosition(h.position)
	if err != nil {
		return err
	}
	source := p.views.intern(name)
	control, err := p.views.controls.parse(source, h.control)
	if err != nil {
		return err
	}
	p.idle = p.idle && control != nil && control.Progress != nil
	f := p.feed(source, position.Era, control)
	switch {
	case position.Era < f.Highest.Era, control != nil && control.Era != nil:
		return nil
	case control != nil && control.Progress != nil:
		f.progress(position, control.Progress)
		return nil
	case control != nil && control.PartialProgress != nil:
		if !p.views.needsAny(control.PartialProgress.Omitted) {
			f.progress(position, &control.PartialProgress.Progress)
		}
		return nil
	case position.Compare(f.Highest) <= 0:
		p.batch.duplicates++
		return nil
	}
	f.follow(position, record.Last, h.unfinished != nil)
	value := record.Value
	if h.piece != nil {
		value, err = p.pieces.add(f.name, position, h.piece, record.Offset, value)
		if value == nil {
			return err
		}
		if p.batch.pack == nil {
			p.batch.size += len(value)
		}
	}
	f.Highest = position
	if len(p.pieces) > 0 {
		next := position
		next.Part++
		p.pieces.abandon(f.name, next)
	}
	if control != nil {
		p.batch.urgent = true
		p.batch.size += len(h.control)
		return f.control(ctx, control, record.Offset)
	}
	return f.change(ctx, h, Change{
		Key: record.Key, Value: value, Source: f.name, Position: position, Partition: p.id, Version: record.Offset,
	})
}

// feed finds a source's state, and brings it into the record's era if that is later.
func (p *partition) feed(source string, era uint64, control *schema.Control) feed {
	state := p.Sources[source]
	switch {
	case state == nil:
		state = &checkpoint.Source{
			Highest: schema.Position{Era: era}, Missing: p.views.ofSource(source), Unfilled: p.views.ofSource(source),
		}
		p.Sources[source] = state
	case era > state.Highest.Era:
		var start schema.Era
		if control != nil && control.Era != nil {
			start = *control.Era
		}
		state.EnterEra(era, start, p.views.ofSource(source))
		p.pieces.abandon(source, schema.Position{Era: era})
		p.batch.urgent = true
	}
	return feed{p, state, source}
}
