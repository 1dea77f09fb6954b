package clickhouse

import (
	"context"
	"fmt"

	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// deadLetters collects a pack's changes that can never be stored.
type deadLetters struct {
	origins origins
	reasons *vector
}

func newDeadLetters() deadLetters { return deadLetters{newOrigins(), stringVector()} }

// add records a change, and gives roughly how many bytes that took.
func (d *deadLetters) add(change *sink.Change, reason string) int {
	addString(d.reasons, reason)
	return d.origins.add(change) + len(reason)
}

// addEntry is add for the change of a block's only entry.
func (d *deadLetters) addEntry(b *block, reason string) {
	addString(d.reasons, reason)
	from := b.origins.vectors()
	for i, v := range d.origins.vectors() {
		v.addRows(from[i], func(int) bool { return true })
	}
}

// updateDeadLetters stores a pack's dead letters. Then it writes a tombstone for each stored dead letter whose row has
// a later change in the pack.
func (t *Target) updateDeadLetters(ctx context.Context, p *pack) error {
	table, view := t.table(deadLettersTable), literal(p.view.ID())
	if d := &p.rejected; d.reasons.rows > 0 {
		statement := fmt.Sprintf(
			"INSERT INTO %s (%s, identity, reason, view, table) SELECT *, %s, %s FROM batch WHERE %s",
			table, originColumns, view, literal(p.view.Table), t.aboveFloor(p.view))
		if err := t.insert(ctx, statement, d.origins.table(d.origins.identity, d.reasons)); err != nil {
			return err
		}
	}
	statement := fmt.Sprintf(`INSERT INTO %[1]s (%[2]s, identity, view, _deleted) SELECT c0, c1, c2, c3, c4, %[3]s, 1
		FROM (SELECT identity, _version FROM %[1]s FINAL WHERE view = %[3]s AND _deleted = 0) AS letter
		JOIN batch ON identity = c4 WHERE _version < c0`, table, originColumns, view)
	changed := []*origins{&p.keylessDeletes}
	for _, b := range p.blocks {
		changed = append(changed, &b.origins)
	}
	for _, s := range changed {
		if s.identity.rows == 0 {
			continue
		}
		if err := t.insert(ctx, statement, s.table(s.identity)); err != nil {
			return err
		}
	}
	return nil
}

// DeadLetters lists the oldest first. A row that both generations of a rebuild reject counts once.
func (t *Target) DeadLetters(ctx context.Context, limit int) (listed []managed.DeadLetter, total int, err error) {
	rows := fmt.Sprintf(`SELECT table, _source, _key, identity, reason, at FROM %s FINAL
		WHERE _deleted = 0 AND view IN (SELECT id FROM %s FINAL WHERE NOT dropped)
		ORDER BY at, table, identity LIMIT 1 BY table, identity`, t.table(deadLettersTable), t.table(viewsTable))
	var count uint64
	if err := t.one(ctx, "SELECT count() FROM ("+rows+")", &count); err != nil || count == 0 || limit <= 0 {
		return nil, int(count), err
	}
	var d managed.DeadLetter
	err = t.each(ctx, fmt.Sprintf("%s LIMIT %d", rows, limit),
		[]any{&d.Table, &d.Source, &d.ShardKey, &d.Identity, &d.Reason, &d.At}, func() error {
			listed = append(listed, d)
			return nil
		})
	return listed, max(int(count), len(listed)), err
}
