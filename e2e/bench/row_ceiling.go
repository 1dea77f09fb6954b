package main

import (
	"context"
	"fmt"
)

// ceiling compares capture with what Postgres can do with no replication protocol. No peer stores a change.
func ceiling(w workload, changes int) func(context.Context, *bench) (outcome, error) {
	return func(ctx context.Context, b *bench) (outcome, error) {
		l, err := b.newBacklog(ctx, w, b.sized(changes), b.runs)
		if err != nil {
			return outcome{}, err
		}
		return b.compare(ctx, l.size(), []contender{
			l.capture(), l.peeks("SQL peeks of 250,000", 250_000), l.peeks("one SQL peek", 0), l.decoding(),
		})
	}
}

// peekSQL is a FROM clause for the backlog, or for about its first messages.
func (l *backlog) peekSQL(slot string, messages int) string {
	return fmt.Sprintf(" FROM pg_logical_slot_peek_binary_changes('%s', '%s', nullif(%d, 0), 'proto_version', '1', "+
		"'publication_names', '%s')",
		slot, l.ends[0], messages, peerPublication)
}

// overSQL times a way to get through a copy of the slot, which counts the messages.
func (l *backlog) overSQL(
	name string, read func(ctx context.Context, shard *database, slot string) (int, error),
) contender {
	return contender{name, func(ctx context.Context, _ int) (sample, error) {
		slot, err := l.copySlot(ctx)
		if err != nil {
			return nil, err
		}
		m := startMeter(postgresAccount(l.fleet.shards...))
		messages, err := read(ctx, l.fleet.shards[0], slot)
		if err == nil && messages < l.changes {
			err = fmt.Errorf("%d messages cannot hold %d changes", messages, l.changes)
		}
		return m.read().throughput(changeRate, l.changes), err
	}}
}

func (l *backlog) decoding() contender {
	return l.overSQL("decoding alone", func(ctx context.Context, shard *database, slot string) (int, error) {
		return valueOf[int](ctx, shard, "SELECT count(*)"+l.peekSQL(slot, 0))
	})
}

// peeks discards so many messages at a time, or all at once, and advances the slot in between.
func (l *backlog) peeks(name string, size int) contender {
	return l.overSQL(name, func(ctx context.Context, shard *database, slot string) (total int, err error) {
		for {
			var last []byte
			rows, _ := shard.Query(ctx, "SELECT lsn, data"+l.peekSQL(slot, size))
			for rows.Next() {
				last = append(last[:0], rows.RawValues()[0]...)
			}
			read := int(rows.CommandTag().RowsAffected())
			total += read
			if rows.Err() != nil || size == 0 || read < size {
				return total, rows.Err()
			}
			if _, err := shard.Exec(ctx, "SELECT pg_replication_slot_advance($1, $2)", slot, string(last)); err != nil {
				return total, err
			}
		}
	})
}
