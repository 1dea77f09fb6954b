package capture

import (
	"context"
	"errors"
	"time"

	"github.com/shardstream/shardstream/internal/credit"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

const (
	saveInterval = 500 * time.Millisecond
	rereadPause  = 10 * time.Millisecond
	// A marker that takes longer than slowMarker to come back through the WAL shows that the shard or the stream is
	// under load. The backfill then rests in proportion to the delay, for up to maxRest.
	slowMarker = 100 * time.Millisecond
	maxRest    = 2 * time.Second
)

// job runs one backfill. It publishes a begin record, the table's rows in chunks, and a sweep, each at a marker. Its
// cursor is saved on the shard only after session.confirm, so a restart repeats chunks and never skips one.
type job struct {
	source.Backfill
	session   *session
	scanner   source.Scanner
	chunk     chunk
	account   *credit.Account
	notBefore time.Time
	// stuckSince is when the present run of chunks that could not be read began, or zero.
	stuckSince time.Time
	// begun is set once this session's stream is known to be past the begin record.
	begun bool
	// scanned is an LSN after the last chunk, once the sweep waits for the incomplete rows before that.
	scanned schema.LSN
	// left is the table's relations, from the first that may have unread rows. It is rebuilt when the session's
	// catalogue differs from this one.
	catalogue *shapes
	left      []*source.Shape
}

func newJob(s *session, entry source.Backfill) *job {
	j := &job{Backfill: entry, session: s, account: s.Credit.Account(s.Shard.Name)}
	j.scanner = source.Scanner{Shard: s.Shard, Keys: j.Keys, Cursor: &j.Cursor}
	j.scanner.Resize(s.chunkLimits())
	if j.Moving {
		j.scanner.Holding = source.OwnedMoving
	}
	return j
}

// run works until the backfill is finished or the deadline has passed.
func (j *job) run(ctx context.Context, until time.Time) error {
	if j.ByKey() {
		return j.reread(ctx, until)
	}
	defer func() { j.chunk = chunk{} }()
	if err := j.ensureBegun(ctx); err != nil || !j.begun {
		return err
	}
	for saved := time.Now(); ; {
		shape := j.unread()
		if shape == nil {
			return j.finish(ctx)
		}
		if shape.Problem != "" {
			return j.finishWithoutRows(ctx)
		}
		table, err := j.declare(ctx, shape)
		if err != nil {
			return err
		}
		taken, err := j.takeCredit(ctx, until)
		if taken == nil {
			return err
		}
		if err := j.copyChunk(ctx, shape, table, taken); err != nil {
			return err
		}
		if j.givesWay() {
			return j.save(ctx, false)
		}
		if time.Since(saved) < saveInterval {
			continue
		}
		if err := j.save(ctx, false); err != nil {
			return err
		}
		if err := j.awaitMove(ctx, until); err != nil || time.Now().After(until) {
			return err
		}
		saved = time.Now()
	}
}

// unread returns the next relation that has rows left to read or a problem that blocks the backfill, or else nil.
func (j *job) unread() *source.Shape {
	if current := j.session.catalogue.current.Load(); current != j.catalogue {
		j.catalogue, j.left = current, j.relations(current)
	}
	for ; len(j.left) > 0; j.left = j.left[1:] {
		if shape := j.left[0]; shape.Problem != "" && shape.MayHold(j.Keys) || !j.scanner.Done(shape) {
			return shape
		}
	}
	return nil
}

// relations returns the table's relations, with only the leaves that the backfill reads.
func (j *job) relations(catalogue *shapes) []*source.Shape {
	if part := j.Cursor.Partitions; part != nil {
		return lists.Map(catalogue.byTable[j.Table], part.Of)
	}
	return catalogue.byTable[j.Table]
}

// declare returns the shape's table once that is in the schemas topic.
func (j *job) declare(ctx context.Context, shape *source.Shape) (*schema.Table, error) {
	table, err := shape.Table()
	if err != nil {
		return nil, err
	}
	return table, j.session.schemas.declare(ctx, table)
}

// shapeToBegin returns the shape that the begin record names. If the table is absent or cannot be captured, it instead
// returns the control record that tells targets so.
func (j *job) shapeToBegin() (shape *source.Shape, instead *schema.Control) {
	relations := j.session.catalogue.current.Load().byTable[j.Table]
	if len(relations) == 0 {
		return nil, &schema.Control{Truncate: &schema.Truncate{Table: j.Table, Absent: true}}
	}
	var problem string
	for _, r := range relations {
		switch {
		case r.Problem != "" && r.MayHold(j.Keys):
			return nil, &schema.Control{Gap: &schema.Gap{Table: j.Table, Problem: r.Problem}}
		case r.Problem != "":
			problem = r.Problem
		case shape == nil || !shape.MayHold(j.Keys):
			shape = r
		}
	}
	if shape == nil {
		return nil, &schema.Control{Gap: &schema.Gap{Table: j.Table, Problem: problem}}
	}
	return shape, nil
}

// finishWithoutRows ends the backfill of a table that is absent or cannot be captured, and tells the targets which. The
// change that later fixes the table queues a new backfill.
func (j *job) finishWithoutRows(ctx context.Context) error {
	s := j.session
	var record *schema.Control
	at, err := s.atMarker(ctx, func(s *stream) error {
		// Decide here and not earlier: the table may have been created and streamed before the marker arrived.
		if err := s.catalogue.refresh(ctx); err != nil {
			return fatal{err}
		}
		_, record = j.shapeToBegin()
		if record == nil {
			return nil
		}
		delete(s.gaps, j.Table)
		return s.control(*record)
	})
	if err != nil || record == nil {
		return err
	}
	j.Era, j.BeginLSN = s.history.Era, at
	return j.save(ctx, true)
}

// ensureBegun publishes the begin record. If an earlier session of this era did, it waits for the stream to pass it.
//
// No chunk may be read before then. A chunk omits the rows that the stream publishes meanwhile, and those survive the
// sweep only if their records come after the begin record.
func (j *job) ensureBegun(ctx context.Context) error {
	s := j.session
	if j.begun {
		return j.awaitMove(ctx, time.Now().Add(timeSlice))
	}
	if j.Era == s.history.Era {
		err := s.awaitStream(ctx)
		j.begun = err == nil
		return err
	}
	// Targets pause or resume views by the shape in the begin record. So that shape must be at least as new as the gap
	// that caused this backfill.
	if err := s.catalogue.refresh(ctx); err != nil {
		return fatal{err}
	}
	shape, _ := j.shapeToBegin()
	if shape == nil {
		return j.finishWithoutRows(ctx)
	}
	table, err := j.declare(ctx, shape)
	if err != nil {
		return err
	}
	begin, err := j.beginAction(shape, table)
	if err != nil {
		return err
	}
	at, err := s.atMarker(ctx, begin)
	if err != nil {
		return err
	}
	j.Era, j.BeginLSN, j.begun = s.history.Era, at, true
	j.Cursor, j.catalogue = source.ScanCursor{Partitions: j.Cursor.Partitions}, nil
	// Refresh again, so that the scan includes every partition that had rows at the begin record.
	if err := s.catalogue.refresh(ctx); err != nil {
		return fatal{err}
	}
	// Until the era is saved, others assume that this backfill has yet to begin, and that it covers their requests. So
	// no row may be read before the save has succeeded.
	if err := j.save(ctx, false); err != nil {
		return fatal{err}
	}
	return nil
}

// beginAction returns what the stream does at the begin record's marker.
func (j *job) beginAction(shape *source.Shape, table *schema.Table) (func(*stream) error, error) {
	if j.Cursor.Partitions != nil {
		return j.beginPartitions(shape, table)
	}
	return func(s *stream) error {
		delete(s.gaps, j.Table)
		return s.control(schema.Control{Begin: &schema.Begin{Backfill: j.ID, Scope: j.Scope, Schema: table.Version()}})
	}, nil
}

// copyChunk publishes one chunk, or nothing if it has to be read again.
func (j *job) copyChunk(ctx context.Context, shape *source.Shape, table *schema.Table, taken *credit.Chunk) error {
	defer taken.Cancel()
	s, started := j.session, time.Now()
	w := newWindow(shape, table)
	s.window.Store(w)
	defer s.window.Store(nil)
	// Every streamed change must be in the window or in the chunk's snapshot. The window, which is set first, has those
	// from now on. The snapshot must see the transactions that were streamed earlier.
	mustSee := s.invisible.xids()
	j.chunk.origin.Set(s.Shard.Name, 0, j.BeginLSN, started)
	var read source.Chunk
	err := source.ErrReadAgain
	for attempt := 0; errors.Is(err, source.ErrReadAgain) && time.Since(started) < time.Second; attempt++ {
		if err := retry.Sleep(ctx, time.Duration(attempt)*rereadPause); err != nil {
			return err
		}
		j.chunk.reset(table)
		read, err = j.scanner.Read(ctx, shape, mustSee, func(row schema.Tuple) error {
			if j.skips(table, row) {
				return nil
			}
			s.notes.Row(table, schema.Read, row) // job.save stores the notes
			return j.chunk.add(row)
		})
	}
	var delay time.Duration
	if sent := time.Now(); err == nil && read.Rows > 0 {
		_, err = s.atMarker(ctx, func(s *stream) error {
			delay = time.Since(sent)
			err := j.chunk.publish(s, w, j.ID)
			if err == nil {
				taken.Publish(j.chunk.cost(), s.ends)
			}
			return err
		})
	}
	switch {
	case errors.Is(err, source.ErrShapeChanged):
		return errors.Join(s.catalogue.refresh(ctx), retry.Sleep(ctx, rereadPause), j.stuck(ctx, shape, err))
	case errors.Is(err, source.ErrReadAgain):
		return j.stuck(ctx, shape, err)
	case err != nil:
		return err
	}
	j.scanner.Advance(read)
	j.scanned = 0
	j.stuckSince = time.Time{}
	rowsCopied.WithLabelValues(s.Shard.Name).Add(float64(read.Rows))
	rest := min(maxRest, 2*(delay-slowMarker))
	if rate := s.Config.Backfill.RowsPerSecond; rate > 0 {
		rest = max(rest, time.Duration(read.Rows)*time.Second/time.Duration(rate)-time.Since(started))
	}
	return retry.Sleep(ctx, rest)
}

// save records the cursor on the shard, after the chunks that it covers and the conflict notes on their rows are
// durable.
func (j *job) save(ctx context.Context, finished bool) error {
	if err := j.session.confirm(ctx); err != nil {
		return err
	}
	if err := j.session.notes.Store(ctx); err != nil {
		return err
	}
	return j.session.Shard.SaveBackfill(ctx, &j.Backfill, finished)
}

// finish publishes the sweep. It confirms the chunks first, because the sweep deletes every row that they lack.
func (j *job) finish(ctx context.Context) error {
	if err := j.save(ctx, false); err != nil {
		return err
	}
	if complete, err := j.awaitCompletions(ctx); !complete {
		return err
	}
	_, err := j.session.atMarker(ctx, func(s *stream) error {
		return s.control(schema.Control{Sweep: &schema.Sweep{Backfill: j.ID}})
	})
	if err != nil {
		return err
	}
	if err := j.save(ctx, true); err != nil {
		return err
	}
	j.session.Log.Info().Str("table", j.Table).Int64("backfill", j.ID).Int64("rows", j.Cursor.Rows).
		Msg("backfill published")
	if j.Cursor.Partitions == nil {
		return nil
	}
	return j.session.Shard.RequestProgress(ctx) // targets have ignored the last few
}
