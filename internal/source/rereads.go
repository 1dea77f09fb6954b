package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
)

const (
	// rereadsInEntry bounds one entry of the backfill queue, which a restart repeats from its start.
	rereadsInEntry = 1000
	// maxPlaces keeps a record's header small. A row with more needs another request for the rest.
	maxPlaces = 32
)

// Reread asks for one row to be read again by its key, because a target may have it wrong.
type Reread struct {
	Identity string `json:"identity"`
	// Places is schema.Repair's.
	Places []string `json:"places,omitempty"`
}

// plainReread is Reread with the default JSON form.
type plainReread Reread

// MarshalJSON wraps the object in base64 if it has a substitute, which the shard's jsonb could not hold.
func (r Reread) MarshalJSON() ([]byte, error) {
	data, err := json.Marshal(plainReread(r))
	if err != nil || !pg.HasSubstitute(string(data)) {
		return data, err
	}
	return json.Marshal(data)
}

// UnmarshalJSON reads both forms.
func (r *Reread) UnmarshalJSON(data []byte) error {
	var wrapped []byte
	if json.Unmarshal(data, &wrapped) == nil {
		data = wrapped
	}
	return json.Unmarshal(data, (*plainReread)(r))
}

// RequestRereads has capture read some rows of a table again, and publish each as it is then, or as absent, for one
// target. It returns the ID of the last entry that it adds to the backfill queue. Being there makes a request durable,
// keeps it from overlapping a chunk or a cutover, and has waits for backfills cover it.
//
// Without a fence, a shard cannot tell a row that is absent from one that another shard has. So ask the shard that has
// the row, or would have it.
func (m Metadata) RequestRereads(ctx context.Context, table, target string, rows []Reread) (id int64, err error) {
	if target == "" {
		return 0, errors.New("rows are read again for one target, and none is named")
	}
	for batch := range slices.Chunk(slices.Clone(rows), rereadsInEntry) {
		for i, row := range batch {
			batch[i].Places = row.Places[:min(len(row.Places), maxPlaces)]
		}
		id, err = pg.Value[int64](ctx, m.own, `
			INSERT INTO {schema}.backfills (table_name, target, if_missing, progress)
			VALUES ($1, $2, false, $3) RETURNING id`, table, target, ScanCursor{Rereads: batch})
		if err != nil {
			return 0, pg.WithoutValues(pg.NotSetUp(err))
		}
	}
	return id, m.Wake(ctx)
}

// RequireReadable returns ErrReadAgain if a lock keeps the relation from being read just now.
func (s *Shard) RequireReadable(ctx context.Context, shape *Shape) error {
	err := pg.Exec(ctx, s.pool, `SET LOCAL lock_timeout = 250; LOCK TABLE `+shape.Qualified()+` IN ACCESS SHARE MODE`)
	switch {
	case pg.Is(err, pg.LockNotAvailable):
		return ErrReadAgain
	case pg.Missing(err):
		return ErrShapeChanged
	}
	return err
}

// AwaitCutover returns once a cutover that is taking keys from the shard has ended. It waits for LockBackfills' lock.
func (s *Shard) AwaitCutover(ctx context.Context) error {
	return pg.Exec(ctx, s.own, `DELETE FROM {schema}.backfills WHERE false`)
}

// OwnedIdentities returns those of the identities that a row of the relation could have on this shard: each part is a
// value of its column, written as Postgres prints it, and the fence lets the shard write the shard key. table must be
// the shape's.
func (s *Shard) OwnedIdentities(
	ctx context.Context, shape *Shape, table *schema.Table, identities []string,
) (owned []string, err error) {
	places, encoding, conditions := table.Identity(), shape.Encoding(), []string{"true"}
	var arrays, names []string
	for i, place := range places {
		name := fmt.Sprint("k", i)
		arrays, names = append(arrays, fmt.Sprintf("$%d::text[]", i+1)), append(names, name)
		if c := shape.Column(table.Columns[place].Name); c != nil {
			text := encoding.UnescapeSQL(name)
			conditions = append(conditions,
				fmt.Sprintf(`(%[1]s IS NULL OR %[2]s COLLATE "C" = %[1]s)`, text, c.TextSQL(c.ValueSQL(text))))
		}
	}
	if shape.ShardKey != "" {
		conditions = append(conditions, s.Schema.SQL("(k0 IS NULL OR {schema}.owns("+encoding.UnescapeSQL("k0")+"))"))
	}
	sql := fmt.Sprintf("SELECT place - 1 FROM unnest(%s) WITH ORDINALITY k(%s, place) WHERE %s",
		strings.Join(arrays, ", "), strings.Join(names, ", "), strings.Join(conditions, " AND "))
	err = pg.InBatches(identities, rereadsInEntry, func(batch []string) error {
		values, args := make([]pg.TextArray, len(names)), make([]any, len(names))
		var asked []string
		for _, identity := range batch {
			if tuple := table.KeyTuple(identity); tuple != nil {
				asked = append(asked, identity)
				for i, place := range places {
					values[i].AddEscaped(encoding, tuple[place])
				}
			}
		}
		for i := range values {
			args[i] = &values[i]
		}
		found, err := pg.Column[int](ctx, s.pool, sql, args...)
		for _, i := range found {
			owned = append(owned, asked[i])
		}
		return err
	})
	return owned, pg.WithoutValues(err)
}
