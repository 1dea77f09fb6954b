package sink

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"time"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/schema"
)

// partition turns one partition's records into work, and keeps its ledger in step.
type partition struct {
	*Ledger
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

// checksum tells a record from the one that a recreated topic has at the same offset. It is never 0.
func checksum(record *broker.Record, h headers) uint32 {
	return (crc32.ChecksumIEEE(h.position) ^ uint32(record.Timestamp)) | 1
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
		p.Next, p.Last = record.Offset+1, checksum(record, h)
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
	account := p.account(source, position.Era, control)
	switch {
	case position.Era < account.Highest.Era, control != nil && control.Era != nil:
		return nil
	case control != nil && control.Progress != nil:
		p.progress(source, account, position, control.Progress)
		return nil
	case position.Compare(account.Highest) <= 0:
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
	account.Highest = position
	if len(p.pieces) > 0 {
		next := position
		next.Part++
		p.pieces.abandon(source, next)
	}
	if control != nil {
		p.batch.urgent = true
		p.batch.size += len(h.control)
		return p.control(ctx, source, account, control, record.Offset)
	}
	return p.change(ctx, account, h, Change{
		Key: record.Key, Value: value, Source: source, Position: position, Partition: p.id, Version: record.Offset,
	})
}

// account finds a source's account, and brings it into the record's era if that is later.
func (p *partition) account(source string, era uint64, control *schema.Control) *Account {
	account := p.Sources[source]
	switch {
	case account == nil:
		account = &Account{Highest: schema.Position{Era: era}, Missing: p.views.expected(source), Unfilled: p.views.expected(source)}
		p.Sources[source] = account
	case era > account.Highest.Era:
		var start schema.Era
		if control != nil && control.Era != nil {
			start = *control.Era
		}
		account.enter(era, start, p.views.expected(source))
		p.pieces.abandon(source, schema.Position{Era: era})
		p.batch.urgent = true
	}
	return account
}

func (p *partition) progress(source string, account *Account, position schema.Position, progress *schema.Progress) {
	p.Partitions = progress.Partitions
	account.Through, account.Beat = max(account.Through, position.Commit), max(account.Beat, progress.Beat)
	if progress.Time.After(account.Time) {
		account.Time = progress.Time
	}
	// The transaction that commits at this very LSN is still to come.
	p.pieces.abandon(source, schema.Position{Era: position.Era, Commit: position.Commit})
	if progress.Awaited {
		p.batch.urgent, p.batch.awaited = true, true
	}
	var tables []string
	for _, id := range account.Missing {
		if view := p.views.byID[id]; view != nil && account.needsBackfill(id) {
			tables = append(tables, view.Table)
		}
	}
	// Only a view that is whole has anything to lose by the lag.
	hold := p.views.maxLag > 0 && len(account.Open) > 0 && len(account.Missing) < len(p.views.expected(source)) &&
		time.Since(account.Time) > p.views.maxLag
	if len(tables) > 0 || hold {
		p.batch.needs[source] = need{tables, schema.Position{Era: position.Era, Commit: account.Through}, hold}
	}
}

func (p *partition) change(ctx context.Context, account *Account, h headers, change Change) error {
	views := p.views.byTable[string(h.table)]
	if len(views) == 0 && p.views.takes != nil {
		views = p.views.of(string(h.table))
	}
	if len(views) == 0 {
		return nil
	}
	var open *OpenBackfill
	if h.backfill != nil {
		id, _ := strconv.ParseInt(string(h.backfill), 10, 64)
		if open = account.Open[id]; open == nil {
			return nil // it is for other targets
		}
	}
	shape, err := p.views.shape(ctx, h.schema)
	if err != nil {
		return err
	}
	change.Table = shape.on(change.Source)
	change.Reloading = open != nil || len(account.Open) > 0 && account.reloading(shape.table.Name)
	change.FirstLoad = change.Reloading && account.unfilled(views)
	decoded, err := p.batch.decode(&change)
	if err != nil {
		return err
	}
	for _, view := range views {
		switch reason := shape.refusals[view]; {
		case reason != "":
			p.batch.reshaped = p.batch.reshaped || account.Paused[view.id] == ""
			account.pause(view.id, reason)
		case open == nil || slices.Contains(open.Views, view.id):
			if err := p.batch.add(ctx, view, decoded); err != nil {
				return err
			}
		}
	}
	return nil
}
