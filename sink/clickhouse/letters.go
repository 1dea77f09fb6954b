package clickhouse

import (
	"context"
	"fmt"

	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// viewsWithLetters spares the other views the work of clearing any.
func (t *Target) viewsWithLetters(ctx context.Context) (map[string]bool, error) {
	var id string
	ids := map[string]bool{}
	err := t.each(ctx, "SELECT DISTINCT view FROM "+t.table(lettersTable)+" FINAL WHERE _deleted = 0", []any{&id}, func() error {
		ids[id] = true
		return nil
	})
	return ids, err
}

// letters are the changes that can never be stored.
type letters struct {
	stamps  stamps
	reasons *vector
}

func newLetters() letters { return letters{newStamps(), stringVector()} }

// add gives about the bytes added.
func (l *letters) add(change *sink.Change, reason string) int {
	addString(l.reasons, reason)
	return l.stamps.add(change) + len(reason)
}

// addEntry is add for the change of a block's only entry.
func (l *letters) addEntry(b *block, reason string) {
	addString(l.reasons, reason)
	from := b.stamps.vectors()
	for i, v := range l.stamps.vectors() {
		v.addRows(from[i], func(int) bool { return true })
	}
}

// updateLetters stores a pack's letters, and then ends each letter whose row has changed since.
func (t *Target) updateLetters(ctx context.Context, p *pack) error {
	table, view := t.table(lettersTable), literal(p.view.ID())
	if l := &p.rejected; l.reasons.rows > 0 {
		statement := fmt.Sprintf("INSERT INTO %s (%s, identity, reason, view, table) SELECT *, %s, %s FROM batch WHERE %s",
			table, stampNames, view, literal(p.view.Table), t.aboveFloor(p.view))
		if err := t.insert(ctx, statement, l.stamps.table(l.stamps.identity, l.reasons)); err != nil {
			return err
		}
	}
	statement := fmt.Sprintf(`INSERT INTO %[1]s (%[2]s, identity, view, _deleted) SELECT c0, c1, c2, c3, c4, %[3]s, 1
		FROM (SELECT identity, _version FROM %[1]s FINAL WHERE view = %[3]s AND _deleted = 0) AS letter
		JOIN batch ON identity = c4 WHERE _version < c0`, table, stampNames, view)
	changed := []*stamps{&p.unplaced}
	for _, b := range p.blocks {
		changed = append(changed, &b.stamps)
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
func (t *Target) DeadLetters(ctx context.Context, limit int) (letters []managed.DeadLetter, total int, err error) {
	rows := fmt.Sprintf(`SELECT table, _source, _key, identity, reason, at FROM %s FINAL
		WHERE _deleted = 0 AND view IN (SELECT id FROM %s FINAL WHERE NOT dropped)
		ORDER BY at, table, identity LIMIT 1 BY table, identity`, t.table(lettersTable), t.table(viewsTable))
	var count uint64
	if err := t.one(ctx, "SELECT count() FROM ("+rows+")", &count); err != nil || count == 0 || limit <= 0 {
		return nil, int(count), err
	}
	var l managed.DeadLetter
	err = t.each(ctx, fmt.Sprintf("%s LIMIT %d", rows, limit), []any{&l.Table, &l.Source, &l.ShardKey, &l.Identity, &l.Reason, &l.At}, func() error {
		letters = append(letters, l)
		return nil
	})
	return letters, max(int(count), len(letters)), err
}
