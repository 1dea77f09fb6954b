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
	// Each row in resorted loses the entries whose keys have the start at the same place in starts. In an ordered index
	// that cannot wait for the end of a transaction, or a key would list the row twice.
	resorted, starts pg.TextArray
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
	resorts := w.removesLater && w.sortBytes > 0
	if resorts {
		r.resorted.Add(w.id)
		r.starts.Add(w.keyStart())
	}
	had := false
	for _, old := range previous {
		if w.key != nil && bytes.Equal(old.key, w.key) {
			had = old.entry != nil
		} else if old.entry != nil && (!w.removesLater || resorts && bytes.HasPrefix(old.key, w.keyStart())) {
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

// queueRemovals comes before the batch's other writes.
func (p *part) queueRemovals(statements *pgx.Batch, r *removals) {
	if r.resorted.Len() > 0 {
		statements.Queue(`DELETE FROM `+p.entries+` e USING unnest($1::text[], $2::text[]) u(id, start)
			WHERE e.id = u.id AND starts_with(e.key, u.start)`, &r.resorted, &r.starts)
	}
	statements.Queue(`DELETE FROM `+p.entries+` e USING unnest($1::text[], $2::text[]) u(id, kept)
		WHERE e.id = u.id AND e.key IS DISTINCT FROM u.kept`, &r.ids, &r.kept)
}
