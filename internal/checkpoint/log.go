package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/shardstream/shardstream/internal/broker"
	"github.com/shardstream/shardstream/schema"
)

// ErrLogLost means that the topic no longer continues where a target's checkpoint ends.
var ErrLogLost = errors.New("the topic was made anew or truncated, or retention has passed this target")

// SubscriberPrefix starts the name of a target that is another program's, and that no command can rebuild.
const SubscriberPrefix = "subscriber."

// Checksum tells a record from the one that a recreated topic has at the same offset. It is never 0.
func Checksum(record *broker.Record) uint32 {
	return (crc32.ChecksumIEEE(record.Header(schema.HeaderPosition)) ^ uint32(record.Timestamp)) | 1
}

// CheckLog gives ErrLogLost unless reading can go on from this state with no record skipped. The partition's offsets
// are span. If it still has the last record that the state covers, that must be the same record.
func (s *State) CheckLog(
	ctx context.Context, kafka *broker.Client, target string, partition int, span broker.Span,
) error {
	intact := span.First <= s.Next-s.Rewind && s.Next <= span.Next
	if intact && s.Last != 0 && span.First < s.Next {
		intact = false
		last := broker.Span{First: s.Next - 1, Next: s.Next}
		err := kafka.ReadSpan(ctx, kafka.Changes, partition, last, func(record *broker.Record) error {
			intact = Checksum(record) == s.Last
			return nil
		})
		if err != nil {
			return err
		}
	}
	if intact {
		return nil
	}
	fix := "run `shardstream rebuild " + target + "`"
	if strings.HasPrefix(target, SubscriberPrefix) {
		fix = "delete the subscriber's rows and checkpoints, and call Backfill"
	}
	return fmt.Errorf("partition %d at offset %d: %w: %s", partition, s.Next, ErrLogLost, fix)
}
