package capture

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/schema"
)

// A row that has had a partial record (see keyonly.go) is completed: a worker reads it by key, and the stream publishes
// it at a marker, as an update. That record is the row exactly as it is there (see watch), so a view that has applied
// the partial records can apply it too. One read serves all of a row's updates so far.
//
// Until consumers are certain to get that record, these wait for it:
//
//   - Progress past the update, and with it tokens and a cutover's barrier. Views that do not use the omitted columns
//     get a partial progress record at once.
//   - The sweep of a backfill, which has left the row out because the stream published it.
//   - The slot, and the end of a pause's drain.

const (
	// completionPause is the least time between two rounds, unless rows have piled up or a caller waits. It bounds what
	// a hot row costs the shard and Kafka.
	completionPause = 100 * time.Millisecond
	// A round reads one relation's rows for up to completionSlice.
	completionSlice = 250 * time.Millisecond

	firstBatchRows, maxBatchRows = 64, 2000
	// maxHeldProgress is the number of held progress records from which later ones are merged.
	maxHeldProgress = 64
)

var rowsCompleted = telemetry.Counter("capture_completed_rows_total",
	"Rows read from a shard because an update omitted a large value.", "shard")

// completeRows is the worker.
func (s *session) completeRows(ctx context.Context) error {
	// A replay lists rows again that an earlier session has completed. A cutover may have got its barrier from that
	// session, and be about to give them away. Any later cutover waits for this session's rows.
	if err := s.Shard.AwaitCutover(ctx); err != nil {
		return err
	}
	for {
		queues := s.incomplete.list()
		if len(queues) == 0 {
			select {
			case <-s.incomplete.added:
				continue
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		pause := time.After(completionPause)
		behind, err := s.completeRound(ctx, queues)
		if err != nil {
			return err
		}
		if behind {
			continue
		}
		select {
		case <-pause:
		case <-s.incomplete.awaited:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// completeRound publishes some rows of each queue, and then releases what has waited for them.
func (s *session) completeRound(ctx context.Context, queues []*rowQueue) (behind bool, err error) {
	for _, q := range queues {
		more := true
		for started := time.Now(); more && time.Since(started) < completionSlice; {
			if more, err = s.completeBatch(ctx, q); err != nil {
				return false, err
			}
		}
		behind = behind || more
	}
	// This is session.confirm, with an action.
	if err := s.producer.awaitStored(ctx); err != nil {
		return false, err
	}
	_, err = s.atMarker(ctx, func(s *stream) error {
		s.incomplete.confirm()
		return s.releaseProgress()
	})
	return behind, err
}

// completeBatch publishes a queue's first rows, if they can be read now. more tells whether to go on at once.
func (s *session) completeBatch(ctx context.Context, q *rowQueue) (more bool, err error) {
	identities, more := s.incomplete.next(q)
	// A relation that is gone or cannot be captured has had its gap, and gets a backfill when that changes.
	if shape := s.catalogue.relation(q.relationName); len(identities) > 0 && shape != nil && shape.Problem == "" {
		err = s.publishCompletions(ctx, q, shape, identities)
	}
	_, ends := errors.AsType[fatal](err)
	switch {
	case err == nil:
		s.incomplete.pop(q, len(identities))
		q.failingSince = time.Time{}
		return more, nil
	case ends || ctx.Err() != nil:
		return false, err
	case errors.Is(err, errTooLarge):
		q.batchRows = max(1, len(identities)/2)
		return true, nil
	case errors.Is(err, source.ErrShapeChanged):
		return false, s.catalogue.refresh(ctx)
	case errors.Is(err, source.ErrReadAgain):
		return false, nil
	case q.failingSince.IsZero():
		q.failingSince = time.Now()
		s.Log.Warn().Err(err).Str("table", q.table).Msg("cannot read updated rows; will try again")
	case time.Since(q.failingSince) > source.StallLimit:
		_, err = s.atMarker(ctx, func(s *stream) error { return s.abandon(ctx, q, "updated rows cannot be read") })
		return false, err
	}
	return false, nil
}

func (s *session) publishCompletions(ctx context.Context, q *rowQueue, shape *source.Shape, identities []string) error {
	table, err := shape.Table()
	if err != nil {
		return err
	}
	// The record has no old row, even if the table has begun to send them since.
	if table, err = table.WithKeyOnly(); err != nil {
		return err
	}
	if err := s.schemas.declare(ctx, table); err != nil {
		return fatal{err}
	}
	read := keyedRead{shape: shape, table: table, maxBytes: s.shardBudget(16<<20, 512<<10, 4<<20)}
	size, vanished := 1, false
	err = s.readByKey(ctx, &s.completing, read, identities, func(s *stream, rows map[string]*watchedRow) error {
		r := &relation{table: table, headers: headersOf(table, 0)}
		for _, identity := range identities {
			row := rows[identity]
			delete(rows, identity) // a batch can have it twice
			// A row that is absent has had its delete, and one that is unknown has been listed again.
			if row == nil || row.state == nil || row.unknown() {
				vanished = vanished || row == nil || !row.changed
				continue
			}
			r.headers.lossy, size = row.lossy, size+source.TupleSize(row.state)
			if err := s.change(ctx, r, schema.Update, table.KeyTuple(identity), row.state); err != nil {
				return fatal{err}
			}
			rowsCompleted.WithLabelValues(s.Shard.Name).Inc()
		}
		return nil
	})
	if err != nil {
		return err
	}
	q.batchRows = max(1, min(maxBatchRows, 2*q.batchRows, len(identities)*read.maxBytes/2/size))
	if !vanished {
		return nil
	}
	// DDL can also hide a row, as when a label in its key is renamed. The gap for that must precede the progress.
	if err := s.catalogue.refresh(ctx); err != nil {
		return fatal{err}
	}
	return nil
}

// abandon leaves a queue's rows to a backfill. Only the views that use the omitted columns become incomplete.
func (s *stream) abandon(ctx context.Context, q *rowQueue, cause string) error {
	if shape := s.catalogue.relation(q.relationName); shape != nil {
		s.Log.Warn().Str("table", shape.Label()).Msg(cause + "; it will be backfilled")
		if err := s.publishGap(ctx, shape, schema.Gap{Columns: s.incomplete.columnsOf(q)}); err != nil {
			return err
		}
	}
	s.incomplete.drop(q)
	return s.releaseProgress()
}

// relation returns the shape of a relation that exists, or nil.
func (c *catalogue) relation(name relationName) *source.Shape {
	for _, shape := range c.current.Load().byTable[name.table] {
		if shape.Tenant() == name.tenant && shape.OID != 0 {
			return shape
		}
	}
	return nil
}

// progressRecord returns the record to publish for some progress. If rows before it are incomplete, that is a partial
// one, and the real one is held.
func (s *stream) progressRecord(pending *pendingProgress) schema.Control {
	omitted := s.incomplete.through(pending.position.Commit)
	if omitted == nil {
		return schema.Control{Progress: &pending.Progress}
	}
	if last := len(s.heldProgress) - 1; last >= maxHeldProgress {
		s.heldProgress[last] = pending.merged(s.heldProgress[last])
	} else {
		s.heldProgress = append(s.heldProgress, pending)
	}
	if pending.Awaited {
		retry.Wake(s.incomplete.awaited)
	}
	return schema.Control{PartialProgress: &schema.PartialProgress{Progress: pending.Progress, Omitted: omitted}}
}

// releaseProgress publishes one record for all of the held ones whose rows are complete.
func (s *stream) releaseProgress() error {
	var due *pendingProgress
	first := s.incomplete.limit(s.position.Commit + 1)
	s.heldProgress = slices.DeleteFunc(s.heldProgress, func(held *pendingProgress) bool {
		if held.position.Commit < first {
			due = held.merged(due)
		}
		return held.position.Commit < first
	})
	if slices.ContainsFunc(s.heldProgress, func(held *pendingProgress) bool { return held.Awaited }) {
		retry.Wake(s.incomplete.awaited)
	}
	if due == nil {
		return nil
	}
	return s.publishProgress(due)
}

// awaitCompletions tells whether the rows that the stream has published in part during the scan are complete, and waits
// up to a second for that. The sweep would remove them from the views that have ignored those records. The stream must
// have passed the end of the scan.
func (j *job) awaitCompletions(ctx context.Context) (complete bool, err error) {
	incomplete := j.session.incomplete
	if j.scanned == 0 {
		if incomplete.through(math.MaxUint64)[j.Table] == nil {
			return true, nil
		}
		if j.scanned, err = j.session.atMarker(ctx, func(*stream) error { return nil }); err != nil {
			return false, err
		}
	}
	started := time.Now()
	err = retry.Poll(ctx, completionPause, func() (bool, error) {
		complete = incomplete.through(j.scanned)[j.Table] == nil
		return complete || time.Since(started) > time.Second, nil
	})
	return complete, err
}
