package capture

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/schema"
)

// A disk copy that was made after the last recorded heartbeat has the slot, the timeline and the beat that Kafka
// expects. It may even have as much WAL, by the time that capture connects. What it cannot have is the last commit that
// was published. So each session finds that commit in Kafka, and requires the slot either to have been acknowledged
// past it or to send it again, with the same LSN and time.
//
// Until then no progress is published and no backfill runs, since both wait for a marker, which comes later in the WAL.
// Nor is the slot acknowledged past that commit, so a crash loses no evidence.

// tailMargin is how long before or after its last history a source's last records can have been stamped. It covers
// historyLife, a request to Kafka, and some difference between the clocks of the pipeline's hosts.
const tailMargin = 20 * time.Second

// tailsAtOnce is how many partitions a session searches at a time.
const tailsAtOnce = 4

var errRewound = errors.New("the shard's WAL lacks the last commit that Kafka has")

// lastPublished returns the last commit of the history's era that Kafka may have records of. The history names the last
// as of when it was written. Any later one is in the changes topic, close to that time: see historian.renew.
func (s *session) lastPublished(ctx context.Context, history broker.History, partitions int) (schema.Commit, error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	kafka, written := s.Kafka, time.UnixMilli(history.Written)
	spans, err := kafka.SpansBetween(ctx, kafka.Changes, written.Add(-tailMargin), written.Add(tailMargin))
	if err != nil {
		return schema.Commit{}, err
	}
	ours := func(record *broker.Record) bool {
		source, position, err := schema.ParsePosition(record.Header(schema.HeaderPosition))
		return err == nil && string(source) == s.Shard.Name && position.Era == history.Era
	}
	found := make([]*broker.Record, min(partitions, len(spans)))
	var g errgroup.Group
	g.SetLimit(tailsAtOnce)
	for partition := range found {
		g.Go(func() (err error) {
			found[partition], err = kafka.LastRecord(ctx, kafka.Changes, partition, spans[partition], ours)
			return err
		})
	}
	err = g.Wait()
	last := history.Last
	for _, record := range found {
		if record != nil {
			last = last.Later(commitOf(record))
		}
	}
	return last, err
}

// commitOf returns the transaction that the stream was in when it published a record. The time is unknown for some
// records of an earlier release.
func commitOf(record *broker.Record) schema.Commit {
	if commit, err := schema.ParseCommit(record.Header(schema.HeaderCommit)); err == nil {
		return commit
	}
	_, position, _ := schema.ParsePosition(record.Header(schema.HeaderPosition)) // the caller has parsed it
	var change struct {
		Millis int64 `json:"ts_ms"`
	}
	if record.Header(schema.HeaderBackfill) == nil {
		_ = json.Unmarshal(record.Value, &change) // a control record or a piece has no time
	}
	return schema.Commit{LSN: position.Commit, Millis: change.Millis}
}

// expect is called for each transaction that the slot sends, before any of it is published.
func (s *stream) expect(ctx context.Context, commit schema.Commit) error {
	if awaited := s.resent; awaited.LSN == commit.LSN && (awaited.Millis == 0 || awaited.Millis == commit.Millis) {
		s.resent = schema.Commit{}
	}
	return s.requireNotPast(ctx, commit.LSN+1)
}

// reach notes that the slot has sent everything before an LSN.
func (s *stream) reach(ctx context.Context, lsn schema.LSN) error {
	err := s.requireNotPast(ctx, lsn)
	if err == nil {
		s.producer.reach(lsn)
	}
	return err
}

// requireNotPast ends the session if the awaited commit lies before an LSN. The next session then starts an era.
func (s *stream) requireNotPast(ctx context.Context, lsn schema.LSN) error {
	if s.resent.LSN == 0 || lsn <= s.resent.LSN {
		return nil
	}
	return errors.Join(errRewound, s.historian.write(ctx, func(h *broker.History) { h.Rewound = true }))
}
