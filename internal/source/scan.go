package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

// A Scanner reads a table in chunks of row addresses (ctid), each in its own short transaction.
//
// Ranges of the primary key would need an index scan, and would depend on the key's collation and operators. Addresses
// are read in disk order, and give even chunks however the keys are skewed.
//
// A row keeps its address until it is updated. So a scan finds every row that is not written during it exactly once,
// and the stream has the others. A rewrite such as VACUUM FULL moves all rows to a new file, and that leaf's scan
// starts again.
type Scanner struct {
	Shard *Shard
	// Keys narrows the scan to some shard keys.
	Keys []string
	// Holding selects rows by their ownership in the chunk's snapshot. The default is those that the shard owns.
	Holding Holding
	// MaxRows and MaxBytes are the size that a chunk aims for. It can reach twice that, plus one large row.
	MaxRows, MaxBytes int
	Cursor            *ScanCursor

	// span is how many addresses the next chunk covers. Read adapts it to how full the last chunk was.
	span int64
}

const (
	// An address is page*addressesPerPage + offset. No Postgres page size allows that many rows.
	addressesPerPage = 2048
	mostRowsPerPage  = 300
)

var (
	// ErrShapeChanged means that the Shape is out of date. The caller should read it again.
	ErrShapeChanged = errors.New("the table was altered")
	// ErrReadAgain means that the chunk is unusable. The caller must discard the rows that it visited, and may call
	// Read again.
	ErrReadAgain = errors.New("the chunk has to be read again")
)

// Chunk is a range that has been read. Scanner.Advance moves past it.
type Chunk struct {
	Rows     int
	leaf     uint32
	progress LeafCursor
}

// Resize changes the size that the next chunks aim for.
func (s *Scanner) Resize(rows, bytes int) {
	if s.span > 0 {
		factor := min(float64(rows)/float64(s.MaxRows), float64(bytes)/float64(s.MaxBytes))
		s.span = max(1, int64(float64(s.span)*factor))
	}
	s.MaxRows, s.MaxBytes = rows, bytes
}

// Done tells whether every leaf of the shape has been read.
func (s *Scanner) Done(shape *Shape) bool { return s.unread(shape) == nil }

func (s *Scanner) unread(shape *Shape) *Leaf {
	if !shape.MayHold(s.Keys) {
		return nil
	}
	for i, leaf := range shape.Leaves {
		if progress, begun := s.Cursor.Leaves[leaf.OID]; !begun || progress.Next < progress.End {
			return &shape.Leaves[i]
		}
	}
	return nil
}

// Advance moves the Cursor past a chunk.
func (s *Scanner) Advance(chunk Chunk) {
	if s.Cursor.Leaves == nil {
		s.Cursor.Leaves = map[uint32]LeafCursor{}
	}
	s.Cursor.Leaves[chunk.leaf] = chunk.progress
	s.Cursor.Rows += int64(chunk.Rows)
}

// Read visits the captured columns of the next chunk's rows. The scan must not be Done. Read returns ErrReadAgain if
// the leaf is locked, if the chunk is too large, or if its snapshot does not see every transaction in mustSee.
func (s *Scanner) Read(
	ctx context.Context, shape *Shape, mustSee []uint32, visit func(schema.Tuple) error,
) (Chunk, error) {
	leaf := s.unread(shape)
	// Take the lock before the snapshot. To an older snapshot, a table that has just been rewritten can look empty.
	tx, err := s.Shard.pool.BeginTx(ctx, pgx.TxOptions{BeginQuery: `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
		SET LOCAL lock_timeout = '1s'; SET LOCAL enable_seqscan = off; SET LOCAL max_parallel_workers_per_gather = 0;
		LOCK TABLE ONLY ` + leaf.Name + ` IN ACCESS SHARE MODE`})
	switch {
	case pg.Is(err, pg.LockNotAvailable):
		return Chunk{}, ErrReadAgain
	case pg.Missing(err):
		return Chunk{}, ErrShapeChanged
	case err != nil:
		return Chunk{}, err
	}
	defer tx.Rollback(ctx) //nolint:errcheck // it only read
	chunk, err := s.locate(ctx, tx, shape, leaf, mustSee)
	if err != nil {
		return chunk, err
	}
	if s.span == 0 {
		s.span = int64(max(1, s.MaxRows/mostRowsPerPage)) * addressesPerPage
	}
	from := chunk.progress.Next
	chunk.progress.Next = min(from+s.span, chunk.progress.End)
	var size int
	chunk.Rows, size, err = s.readRange(ctx, tx, shape, leaf, from, chunk.progress.Next, visit)
	switch read := chunk.progress.Next - from; {
	case errors.Is(err, ErrReadAgain):
		s.span = max(1, read/4)
	case read == s.span:
		fill := max(float64(chunk.Rows)/float64(s.MaxRows), float64(size)/float64(s.MaxBytes), 0.25)
		s.span = max(1, int64(float64(s.span)/fill))
	}
	return chunk, err
}

// locate takes the transaction's snapshot, checks it and the shape, and returns where the leaf's scan stands.
func (s *Scanner) locate(ctx context.Context, tx pgx.Tx, shape *Shape, leaf *Leaf, mustSee []uint32) (Chunk, error) {
	now, err := pg.One[struct {
		Snapshot  Snapshot
		OID, File uint32
		Pages     int64
		Unaltered bool
	}](ctx, tx, `
		SELECT pg_current_snapshot()::text, $1::regclass::oid, pg_relation_filenode($1::regclass),
		       pg_relation_size($1::regclass) / current_setting('block_size')::int,
		       `+shape.unalteredSQL(), leaf.Name)
	switch {
	case err != nil:
		return Chunk{}, err
	case now.OID != leaf.OID || !now.Unaltered:
		return Chunk{}, ErrShapeChanged
	case !now.Snapshot.SeesAll(mustSee):
		return Chunk{}, ErrReadAgain
	}
	progress := s.Cursor.Leaves[leaf.OID]
	if progress.File != now.File {
		progress = LeafCursor{File: now.File, End: now.Pages * addressesPerPage}
	}
	return Chunk{leaf: leaf.OID, progress: progress}, nil
}

func (s *Scanner) readRange(
	ctx context.Context, tx pgx.Tx, shape *Shape, leaf *Leaf, from, to int64, visit func(schema.Tuple) error,
) (rows, size int, err error) {
	address := func(n int64) []byte { return fmt.Appendf(nil, "(%d,%d)", n/addressesPerPage, n%addressesPerPage) }
	keyed := len(s.Keys) > 0 && shape.ShardKey != ""
	sql := s.Shard.RangeSQL("SELECT "+shape.selectList(), shape, leaf, s.Holding, keyed)
	params := [][]byte{address(from), address(to)}
	if keyed {
		keys, err := tx.Conn().TypeMap().Encode(pgtype.TextArrayOID, pgtype.TextFormatCode, s.Keys, nil)
		if err != nil {
			return 0, 0, err
		}
		params = append(params, keys)
	}
	decoder, err := s.Shard.Decoder(shape.Encoding())
	if err != nil {
		return 0, 0, err
	}
	conn, largest := tx.Conn().PgConn(), 0
	result := conn.ExecParams(ctx, sql, params, nil, nil, []int16{shape.resultFormat()})
	for err == nil && result.NextRow() {
		tuple := schema.Tuple(result.Values())
		if decoder != nil {
			var lossy bool
			lossy, err = shape.decode(ctx, decoder, tuple)
			if lossy && s.Holding == OwnedMoving {
				err = LossyText(shape.Label(), shape.Encoding())
			}
			if err != nil {
				break
			}
		}
		shape.rescale(tuple)
		n := TupleSize(tuple)
		rows, size, largest = rows+1, size+n, max(largest, n)
		if rows > 2*s.MaxRows || size-largest > 2*s.MaxBytes {
			err = ErrReadAgain
		} else {
			err = visit(tuple)
		}
	}
	if err != nil {
		_ = conn.Conn().Close() // the only way to refuse the rest of the result; the pool replaces the connection
	}
	_, closed := result.Close()
	return rows, size, cmp.Or(err, closed)
}

// TupleSize is the total length of a row's values.
func TupleSize(tuple schema.Tuple) (size int) {
	for _, value := range tuple {
		size += len(value)
	}
	return size
}
