package store

import (
	"bytes"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/internal/pg"
)

// An update or delete of a KeyOnly table does not tell the row's old key, and so not even which store has its entry.
// Every store therefore looks for the entry by the row's id. See ids.go.

// removals are what a batch's keyOnly writes do to the entries that were stored before it.
type removals struct {
	// Each row in ids loses all its entries, except one under the key at the same place in kept, which may be NULL.
	ids, kept pg.TextArray
	// Each row in owners has taken the key at the same place in taken, unless it has an entry under that key already.
	owners, taken pg.TextArray
}

// resolve notes the removals, and gives the remaining writes, which all have a key.
// An entry that an earlier write of the same batch made has a known key, so it gets an ordinary delete.
func (r *removals) resolve(writes []*write) (resolved []*write) {
	// earlier has each row's writes from its last keyOnly one on.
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

// replace gives the deletes by which w undoes its row's previous writes, and decides whether it takes its key.
func (r *removals) replace(previous []*write, w *write) (deletes []*write) {
	if !w.removesLater && (len(previous) == 0 || !previous[0].keyOnly || previous[0].removesLater) {
		r.ids.Add(w.id)
		r.kept.Add(w.key)
	}
	had := false
	for _, old := range previous {
		if w.key != nil && bytes.Equal(old.key, w.key) {
			had = old.entry != nil
		} else if old.entry != nil && !w.removesLater {
			deletes = append(deletes, &write{key: old.key, id: old.id, version: w.version})
		}
	}
	if w.takesKey && len(previous) == 0 {
		r.owners.Add(w.id)
		r.taken.Add(w.key)
	}
	w.takesKey = w.takesKey && len(previous) > 0 && !had
	return deletes
}

// queueRemovals comes before the batch's other writes. An update that leaves the key alone must not confirm a claim:
// the row may be about to give the key up, and the claim may be for taking it back afterwards.
func (ix *Index) queueRemovals(statements *pgx.Batch, r *removals) {
	if ix.Unique && r.owners.Len() > 0 {
		statements.Queue(`DELETE FROM `+ix.claims+` c USING unnest($1::text[], $2::text[]) u(key, owner)
			WHERE c.key = u.key AND c.owner = u.owner
			AND NOT EXISTS (SELECT FROM `+ix.entries+` e WHERE e.key = u.key AND e.id = u.owner)`, &r.taken, &r.owners)
	}
	statements.Queue(`DELETE FROM `+ix.entries+` e USING unnest($1::text[], $2::text[]) u(id, kept)
		WHERE e.id = u.id AND e.key IS DISTINCT FROM u.kept`, &r.ids, &r.kept)
}
