package sinktest

import (
	"cmp"
	"hash/crc32"
	"time"

	"github.com/shardstream/shardstream/schema"
)

// Record is one record as capture would publish it. One with a Control goes to every partition.
type Record struct {
	Source     string
	Position   schema.Position
	Table      *schema.Table
	Key, Value []byte
	Backfill   int64
	Piece      *schema.Piece
	Control    *schema.Control
}

// Pieces splits a change as capture splits a large one.
func (r Record) Pieces(count int) []Record {
	pieces := make([]Record, count)
	for i := range pieces {
		pieces[i] = r
		pieces[i].Value = r.Value[len(r.Value)*i/count : len(r.Value)*(i+1)/count]
		pieces[i].Piece = &schema.Piece{
			Index: uint64(i), Count: uint64(count), Checksum: uint64(crc32.ChecksumIEEE(r.Value)),
		}
	}
	return pieces
}

// Source makes the records of one shard, each in a transaction of its own. It writes nothing: Log.Write does.
// A copy of a Source is a second reader, which gives the same positions again.
type Source struct {
	Name string
	Era  uint64
	// Commit is that of the last record.
	Commit schema.LSN
	Beat   int64
	// Shape, if set, is what the shard has in the place of Orders.
	Shape *schema.Table
}

func (s *Source) orders(row Row) *schema.Table { return cmp.Or(s.Shape, row.Table()) }

func (s *Source) next() Record {
	s.Commit += 16
	return Record{Source: s.Name, Position: schema.Position{Era: s.Era, Commit: s.Commit}}
}

func (s *Source) change(table *schema.Table, op schema.Op, before, after schema.Tuple) Record {
	record, row := s.next(), after
	if row == nil {
		row = before
	}
	table = table.On(s.Name)
	if table.KeyOnly && before != nil {
		full := before
		before = make(schema.Tuple, len(full))
		for _, i := range table.Identity() {
			before[i] = full[i]
		}
	}
	record.Table, record.Key, record.Value = table, table.RecordKey(row),
		encode(s.Name, s.Commit, table, op, before, after)
	return record
}

// Change is a Create if before is nil, a Delete if after is, and else an Update.
func (s *Source) Change(table *schema.Table, before, after schema.Tuple) Record {
	switch {
	case before == nil:
		return s.change(table, schema.Create, nil, after)
	case after == nil:
		return s.change(table, schema.Delete, before, nil)
	}
	return s.change(table, schema.Update, before, after)
}

// ReadTuple is a row as a backfill found it.
func (s *Source) ReadTuple(backfill int64, table *schema.Table, tuple schema.Tuple) Record {
	record := s.change(table, schema.Read, nil, tuple)
	record.Backfill = backfill
	return record
}

// Insert adds a row to Orders.
func (s *Source) Insert(row Row) Record {
	return s.Change(s.orders(row), nil, row.Tuple(s.orders(row)))
}

// Update changes a row of Orders.
func (s *Source) Update(before, after Row) Record {
	table := s.orders(after)
	return s.Change(table, before.Tuple(table), after.Tuple(table))
}

// Delete removes a row of Orders.
func (s *Source) Delete(row Row) Record {
	return s.Change(s.orders(row), row.Tuple(s.orders(row)), nil)
}

// Read is a row of Orders as a backfill found it.
func (s *Source) Read(backfill int64, row Row) Record {
	return s.ReadTuple(backfill, s.orders(row), row.Tuple(s.orders(row)))
}

// Control is any control record. The table, if there is one, is the shape that it names.
func (s *Source) Control(table *schema.Table, control schema.Control) Record {
	record := s.next()
	record.Table, record.Control = table, &control
	return record
}

// Begin opens a backfill of a table. The scope need not name it.
func (s *Source) Begin(backfill int64, table *schema.Table, scope schema.Scope) Record {
	scope.Table = table.Name
	return s.Control(table, schema.Control{
		Begin: &schema.Begin{Backfill: backfill, Scope: scope, Schema: table.Version()},
	})
}

// Sweep closes a backfill.
func (s *Source) Sweep(backfill int64) Record {
	return s.Control(nil, schema.Control{Sweep: &schema.Sweep{Backfill: backfill}})
}

// Backfill is an entire backfill of Orders that finds these rows.
func (s *Source) Backfill(backfill int64, scope schema.Scope, rows ...Row) []Record {
	records := []Record{s.Begin(backfill, s.orders(Row{}), scope)}
	for _, row := range rows {
		records = append(records, s.Read(backfill, row))
	}
	return append(records, s.Sweep(backfill))
}

// Migrate gives the shard another shape of Orders, and tells of it by a gap.
func (s *Source) Migrate(shape *schema.Table, gap schema.Gap) Record {
	s.Shape, gap.Table, gap.Schema = shape, shape.Name, shape.Version()
	return s.Control(shape, schema.Control{Gap: &gap})
}

// Truncate empties a table.
func (s *Source) Truncate(table *schema.Table) Record {
	return s.Control(nil, schema.Control{Truncate: &schema.Truncate{Table: table.Name}})
}

// Progress covers all earlier records. Log.Write fills in the number of partitions.
func (s *Source) Progress() Record {
	s.Beat++
	return s.Control(nil, schema.Control{Progress: &schema.Progress{Beat: s.Beat, Time: time.Now(), Awaited: true}})
}

// NextEra announces a new era, whose WAL goes on from the fork, or else from the start.
func (s *Source) NextEra(start schema.Era) Record {
	s.Era, s.Commit, s.Beat = s.Era+1, start.Fork, 0
	return Record{Source: s.Name, Position: schema.Position{Era: s.Era}, Control: &schema.Control{Era: &start}}
}
