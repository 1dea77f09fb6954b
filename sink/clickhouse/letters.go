package clickhouse

import (
	"context"
	"fmt"

	"github.com/shardstream/shardstream/sink"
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

func (t *Target) writeLetters(ctx context.Context, view sink.View, rejected []rejection) error {
	if len(rejected) == 0 {
		return nil
	}
	stamps, identities, reasons := newStamps(), stringVector(), stringVector()
	for _, r := range rejected {
		stamps.add(r.entry.change)
		addString(identities, r.entry.identity)
		addString(reasons, r.reason)
	}
	return t.insert(ctx, fmt.Sprintf("INSERT INTO %s (%s, identity, reason, view, table) SELECT *, %s, %s FROM batch WHERE %s",
		t.table(lettersTable), stampNames, literal(view.ID()), literal(view.Table), t.aboveFloor(view)), stamps.table(identities, reasons))
}

// clearLetters ends the older letters of these rows. A row that is rejected again gets a new one afterwards.
func (t *Target) clearLetters(ctx context.Context, view sink.View, entries []entry) error {
	if len(entries) == 0 {
		return nil
	}
	stamps, identities := newStamps(), stringVector()
	for _, e := range entries {
		stamps.add(e.change)
		addString(identities, e.identity)
	}
	return t.insert(ctx, fmt.Sprintf(`INSERT INTO %[1]s (%[2]s, identity, view, _deleted) SELECT c0, c1, c2, c3, c4, %[3]s, 1
		FROM (SELECT identity, _version FROM %[1]s FINAL WHERE view = %[3]s AND _deleted = 0) AS letter
		JOIN batch ON identity = c4 WHERE _version < c0`, t.table(lettersTable), stampNames, literal(view.ID())), stamps.table(identities))
}

// DeadLetters lists the oldest first. A row that both generations of a rebuild reject counts once.
func (t *Target) DeadLetters(ctx context.Context, limit int) (letters []sink.DeadLetter, total int, err error) {
	rows := fmt.Sprintf(`SELECT table, _source, _key, identity, reason, at FROM %s FINAL
		WHERE _deleted = 0 AND view IN (SELECT id FROM %s FINAL WHERE NOT dropped)
		ORDER BY at, table, identity LIMIT 1 BY table, identity`, t.table(lettersTable), t.table(viewsTable))
	var count uint64
	if err := t.one(ctx, "SELECT count() FROM ("+rows+")", &count); err != nil || count == 0 || limit <= 0 {
		return nil, int(count), err
	}
	var l sink.DeadLetter
	err = t.each(ctx, fmt.Sprintf("%s LIMIT %d", rows, limit), []any{&l.Table, &l.Source, &l.ShardKey, &l.Identity, &l.Reason, &l.At}, func() error {
		letters = append(letters, l)
		return nil
	})
	return letters, max(int(count), len(letters)), err
}
