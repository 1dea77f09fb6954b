package capture

import (
	"encoding/json"
	"hash/crc32"
	"slices"
	"strconv"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/schema"
)

const (
	// A larger value is split into pieces of pieceBytes. One piece and its key must fit in broker.MaxBatchBytes.
	pieceBytes  = 768 << 10
	maxKeyBytes = 64 << 10
)

// publisher gives records their positions, headers and partitions, and appends them to the producer. One message in the
// WAL can yield several records, which the position's Part numbers.
type publisher struct {
	out         *producer
	source      string
	position    schema.Position
	partitionOf func(key []byte) int
	headers     broker.Headers
	text        []byte
	// ends has the position of the last row that was published to each partition.
	ends []schema.Position
	// encoding is empty for UTF-8.
	encoding []byte
	// commit is the transaction that is being streamed, if any. commitHeader is empty until a record needs it.
	commit       schema.Commit
	commitHeader []byte
}

type tableHeaders struct {
	table, schema, backfill, repair, omitted []byte
	lossy                                    bool
}

func headersOf(table *schema.Table, backfill int64) tableHeaders {
	h := tableHeaders{table: []byte(table.Name), schema: []byte(table.Version())}
	if backfill != 0 {
		h.backfill = strconv.AppendInt(nil, backfill, 10)
	}
	return h
}

func (p *publisher) startHeaders() {
	p.headers.Reset()
	p.text = schema.AppendPosition(p.text[:0], p.source, p.position)
	p.headers.Add(schema.HeaderPosition, p.text)
}

// addCommit is for the records whose values do not say when their transaction committed. See commitOf.
func (p *publisher) addCommit() {
	if p.commit.LSN == 0 {
		return
	}
	if len(p.commitHeader) == 0 {
		p.commitHeader = p.commit.Append(p.commitHeader)
	}
	p.headers.Add(schema.HeaderCommit, p.commitHeader)
}

func (p *publisher) rowHeaders(h tableHeaders) {
	p.startHeaders()
	p.headers.Add(schema.HeaderTable, h.table)
	p.headers.Add(schema.HeaderSchema, h.schema)
	if h.backfill != nil {
		p.headers.Add(schema.HeaderBackfill, h.backfill)
		p.addCommit()
	}
	if h.repair != nil {
		p.headers.Add(schema.HeaderRepair, h.repair)
	}
	if h.omitted != nil {
		p.headers.Add(schema.HeaderOmitted, h.omitted)
	}
	if len(p.encoding) > 0 {
		p.headers.Add(schema.HeaderEncoding, p.encoding)
		if h.lossy {
			p.headers.Add(schema.HeaderLossy, []byte("true"))
		}
	}
}

// record publishes one change at the next part, in pieces if it is large.
func (p *publisher) record(h tableHeaders, key, value []byte) error {
	defer func() { p.position.Part++ }()
	partition := p.partitionOf(key)
	p.ends[partition] = p.position
	if len(value) <= pieceBytes {
		p.rowHeaders(h)
		return p.out.append(partition, key, value, &p.headers)
	}
	piece := schema.Piece{
		Count: uint64((len(value) + pieceBytes - 1) / pieceBytes), Checksum: uint64(crc32.ChecksumIEEE(value)),
	}
	for data := range slices.Chunk(value, pieceBytes) {
		p.rowHeaders(h)
		p.headers.Add(schema.HeaderPiece, piece.Append(nil))
		if h.backfill == nil {
			p.addCommit()
		}
		if err := p.out.append(partition, key, data, &p.headers); err != nil {
			return err
		}
		piece.Index++
	}
	return nil
}

// controlHeaders sets p.headers to those of a control record at the next part.
func (p *publisher) controlHeaders(control schema.Control) error {
	data, err := json.Marshal(control)
	p.startHeaders()
	p.headers.Add(schema.HeaderControl, data)
	p.addCommit()
	p.position.Part++
	return err
}

// control publishes a control record to every partition, at the next part.
func (p *publisher) control(control schema.Control) error {
	if err := p.controlHeaders(control); err != nil {
		return err
	}
	routine := control.Progress != nil && !control.Progress.Awaited
	for partition := range p.out.partitions {
		if err := p.out.appendAs(routine, partition, nil, nil, &p.headers); err != nil {
			return err
		}
	}
	return nil
}
