package store

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/pg"
)

const (
	// maxDuplicates is where counting stops.
	maxDuplicates = 1000
	// shownRows limits the rows in the example of one key.
	shownRows = 3
)

// Duplicates are the keys of a unique index that several rows have, in one store.
// They hold no value beyond the rows' primary keys.
type Duplicates struct {
	Index string `json:"index"`
	// Keys counts them, up to 1,000.
	Keys int `json:"keys"`
	// Examples has a few rows for each of some keys.
	Examples [][]DuplicateRow `json:"examples"`
}

// DuplicateRow names a row by the shard that it came from and its primary key.
type DuplicateRow struct {
	Shard string          `json:"shard"`
	Key   json.RawMessage `json:"key"`
	// Table is empty unless the index has several.
	Table string `json:"table,omitempty"`
}

// Name gives the row's key, after its table if the index has several.
func (r DuplicateRow) Name() string { return strings.TrimSpace(r.Table + " " + string(r.Key)) }

// Duplicates lists the unique indexes that have any, with examples for up to limit keys each.
// It reads a table that each batch keeps up to date, so its cost does not grow with the index.
// If one shard gave a key up and another took it without a claim, it is listed for as long as the first shard lags.
func (s *Store) Duplicates(ctx context.Context, limit int) (all []Duplicates, err error) {
	generations, err := s.Generations(ctx)
	for _, g := range generations {
		if !g.HasClaims() || g.Definition != served(generations, g.View.Name) {
			continue
		}
		found := Duplicates{Index: g.View.Name}
		err := s.db.QueryRow(ctx, `
			WITH keys AS (SELECT key FROM `+g.duplicates+` d WHERE `+g.isDuplicateSQL("d.key")+` LIMIT $1)
			SELECT (SELECT count(*) FROM keys), (
				SELECT json_agg((
					SELECT json_agg(json_build_object('shard', source, 'key', `+index.PrimaryKeySQL("entry")+`,
						'table', CASE WHEN $4 THEN split_part(id, chr(1), 1) END))
					FROM (SELECT * FROM `+g.allEntriesSQL()+` e WHERE key = k.key ORDER BY id LIMIT $3) e))
				FROM (TABLE keys LIMIT $2) k)`, maxDuplicates, limit, shownRows, len(g.From) > 0).
			Scan(&found.Keys, &found.Examples)
		if pg.IgnoreMissing(err) != nil { // a rebuild may just have dropped the tables
			return nil, pg.WithoutValues(err)
		}
		if found.Keys > 0 {
			all = append(all, found)
		}
	}
	return all, err
}

func (ix *Index) isDuplicateSQL(key string) string {
	return `EXISTS (SELECT FROM ` + ix.allEntriesSQL() + ` e WHERE e.key = ` + key + ` OFFSET 1)`
}

// queueFullRecount is queueRecount for a batch that removes entries which it cannot name. The part need not be unique.
func (p *part) queueFullRecount(ctx context.Context, statements *pgx.Batch) error {
	unique, err := p.store.claimsOf(ctx, p)
	if unique != nil {
		unique.queueRecount(statements, &columns{}, true)
	}
	return err
}

// queueRecount brings the table of duplicates up to date for the keys written. If otherKeys is set, the batch may
// also have removed entries under keys that it cannot name, so all known duplicates are checked.
//
// These statements come last in a batch, under a lock that lasts to the commit.
// Two processes could otherwise each write one of a key's rows, and neither would see the other's.
func (ix *Index) queueRecount(statements *pgx.Batch, written *columns, otherKeys bool) {
	if otherKeys || written.keys.Len() > 0 || written.deletedKeys.Len() > 0 {
		statements.Queue(`SELECT pg_advisory_xact_lock(hashtextextended($1, 0))`, ix.store.schema.Name)
	}
	if written.keys.Len() > 0 {
		statements.Queue(`INSERT INTO `+ix.duplicates+` SELECT k FROM unnest($1::text[]) k
			WHERE `+ix.isDuplicateSQL("k")+` ON CONFLICT DO NOTHING`, &written.keys)
	}
	deleteResolved := `DELETE FROM ` + ix.duplicates + ` d WHERE NOT ` + ix.isDuplicateSQL("d.key")
	if otherKeys {
		statements.Queue(deleteResolved)
	} else if written.deletedKeys.Len() > 0 {
		statements.Queue(deleteResolved+` AND key = ANY ($1)`, &written.deletedKeys)
	}
}
