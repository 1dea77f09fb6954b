package gsi

import (
	"bytes"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// An update or delete of a KeyOnly table does not tell the row's old key, and so not even the store of its entry.
// Every store therefore looks for the entry by the row's id. That takes a second B-tree, which other views do without.

func idIndex(view sink.View) string { return "ids_" + view.Nonce }

func (s *Store) createIDIndex(view sink.View) string {
	return "CREATE INDEX IF NOT EXISTS " + pg.Ident(idIndex(view)) + " ON " + s.entries(view) + " (id)"
}

// ensureIDIndex looks first, because even CREATE INDEX IF NOT EXISTS waits for other processes' batches.
func (s *Store) ensureIDIndex(ctx context.Context, view sink.View) error {
	var exists bool
	name := pg.Ident(s.schema.Name, idIndex(view))
	err := s.db.QueryRow(ctx, `SELECT to_regclass($1) IS NOT NULL`, name).Scan(&exists)
	if err != nil || exists {
		return err
	}
	err = managed.SQLStep(s.db, s.createIDIndex(view)).Run(ctx)
	if err != nil {
		return fmt.Errorf("index the entries of %[1]s by row: %[2]w: if this lasts, run `shardstream rebuild %[1]s`",
			view.Name, err)
	}
	return nil
}

// removals are what a batch's keyOnly writes do to the entries that were stored before it.
type removals struct {
	// Each of ids loses its entries, but for one under the key in kept, which may be NULL.
	ids, kept pg.TextArray
	// Each of takers has taken the key in taken, unless it has an entry under that key already.
	takers, taken pg.TextArray
}

// resolve gives the writes with a key for each. Entries that the batch itself made are removed by ordinary deletes.
func (r *removals) resolve(writes []*write) (resolved []*write) {
	// earlier has a row's writes since its last keyOnly one, and with that one.
	earlier := map[string][]*write{}
	for _, w := range writes {
		previous := earlier[string(w.id)]
		if w.keyOnly {
			resolved = append(resolved, r.replace(previous, w)...)
			previous = nil
		}
		earlier[string(w.id)] = append(previous, w)
		if w.key != nil {
			resolved = append(resolved, w)
		}
	}
	return resolved
}

// replace gives the deletes by which w undoes its row's previous writes, and settles whether it takes its key.
func (r *removals) replace(previous []*write, w *write) (deletes []*write) {
	if len(previous) == 0 || !previous[0].keyOnly {
		r.ids.Add(w.id)
		r.kept.Add(w.key)
	}
	had := false
	for _, old := range previous {
		if w.key != nil && bytes.Equal(old.key, w.key) {
			had = old.entry != nil
		} else if old.entry != nil {
			deletes = append(deletes, &write{key: old.key, id: old.id, version: w.version})
		}
	}
	if w.takes && len(previous) == 0 {
		r.takers.Add(w.id)
		r.taken.Add(w.key)
	}
	w.takes = w.takes && len(previous) > 0 && !had
	return deletes
}

// queueRemovals comes before the batch's other writes. An update that leaves the key alone must not confirm a claim:
// the row may be about to give the key up, and the claim be for taking it back.
func (s *Store) queueRemovals(statements *pgx.Batch, d *definition, r *removals) {
	entries := s.entries(d.view)
	if d.Unique && r.takers.Len() > 0 {
		statements.Queue(`DELETE FROM `+s.claims(d.view)+` c USING unnest($1::text[], $2::text[]) u(key, owner)
			WHERE c.key = u.key AND c.owner = u.owner
			AND NOT EXISTS (SELECT FROM `+entries+` e WHERE e.key = u.key AND e.id = u.owner)`, &r.taken, &r.takers)
	}
	statements.Queue(`DELETE FROM `+entries+` e USING unnest($1::text[], $2::text[]) u(id, kept)
		WHERE e.id = u.id AND e.key IS DISTINCT FROM u.kept`, &r.ids, &r.kept)
}
