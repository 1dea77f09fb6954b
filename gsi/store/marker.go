package store

import (
	"context"
	"fmt"
	"math"

	"github.com/shardstream/shardstream/gsi/internal/index"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// The marker of an index's entries is one more entry. Its source is the ID of the transaction that wrote it, and its
// shard key is the database's OID. A restore from a dump writes the row in another transaction, and a copy of the
// database has another OID, while VACUUM FULL, a restart and a failover change neither.
// No sweep reaches its version, and a lookup or a claim tests it in the very statement that reads the entries.
const (
	// markerKey is no stored key and no id, because schema.JoinKey never puts '!' after an unescaped backslash.
	markerKey    = `\!`
	markerKeySQL = `E'\\!'`

	transactionSQL = `pg_current_xact_id()::xid::text`
	databaseSQL    = `(SELECT oid::text FROM pg_database WHERE datname = current_database())`
)

var _ managed.Marker = (*Store)(nil)

// ownTables are those that a store has besides each index's.
var ownTables = []string{"indexes", "checkpoints"}

func (t tables) markEntriesSQL() string {
	return fmt.Sprintf(`INSERT INTO %s (version, part, source, key, id, shard_key, entry)
VALUES (%d, 0, %s, %s, %[4]s, %s, '')
ON CONFLICT (key, id) DO UPDATE SET source = excluded.source, shard_key = excluded.shard_key`,
		t.entries, int64(math.MaxInt64), transactionSQL, markerKeySQL, databaseSQL)
}

// entriesIntactSQL is a condition.
func (t tables) entriesIntactSQL() string {
	return `EXISTS (SELECT FROM ` + t.entries + ` WHERE key = ` + markerKeySQL +
		` AND source = xmin::text AND shard_key = ` + databaseSQL + `)`
}

// withoutMarker gives the entries of a table, for a FROM clause.
func withoutMarker(entries string) string {
	return `(SELECT * FROM ` + entries + ` WHERE key <> ` + markerKeySQL + `) entries`
}

// Views implements sink.Target.
func (s *Store) Views(ctx context.Context) ([]sink.View, error) {
	if err := s.schema.RequireIntact(ctx, s.db, ownTables...); err != nil {
		return nil, err
	}
	parts, err := s.recordedParts(ctx)
	if err != nil {
		return nil, err
	}
	keyed, err := pg.Keyed(ctx, s.db, lists.FlatMap(parts, recordedPart.allTables))
	if err != nil {
		return nil, err
	}
	views := lists.Map(parts, func(p recordedPart) sink.View { return p.recorded })
	for i, p := range parts {
		intact := keyed[p.entries] && (!p.HasClaims() || keyed[p.claims] && keyed[p.duplicates])
		if intact && p.recorded.Marked {
			intact, err = pg.Value[bool](ctx, s.db, `SELECT `+p.entriesIntactSQL())
			if pg.IgnoreMissing(err) != nil { // a rebuild may just have dropped the table
				return nil, err
			}
		}
		views[i].Lost = !intact
	}
	return views, nil
}

// ViewsStamp implements sink.Stamped.
func (s *Store) ViewsStamp(ctx context.Context) (string, error) {
	return pg.Value[string](ctx, s.schema.On(s.db),
		`SELECT concat(count(*), ' ', sum(hashtext(nonce || xmin))) FROM {schema}.indexes`)
}

func (t tables) allTables() []string { return []string{t.entries, t.claims, t.duplicates} }

// Mark implements managed.Marker.
func (s *Store) Mark(view sink.View) []managed.Step {
	t := s.tablesOf(view)
	sql := t.markEntriesSQL()
	if d, err := index.Parse(view); err == nil && d.HasClaims() {
		sql = t.trustClaimsSQL("") + ";\n" + sql
	}
	return s.steps(sql)
}

// Replace implements managed.Marker. The claims pass to the new view as they are, with their own marker and their
// state, so that a loss of entries alone frees no key.
func (s *Store) Replace(lost, view sink.View, shapes []*schema.Table) ([]managed.Step, error) {
	d, err := index.Parse(view)
	if err != nil {
		return nil, err
	}
	old, sql := s.tablesOf(lost), ""
	if d.HasClaims() {
		sql = fmt.Sprintf(`DO $$ BEGIN
    IF EXISTS (SELECT FROM pg_index WHERE indrelid = to_regclass(%s) AND indisprimary) THEN
        ALTER TABLE %s RENAME TO %s;
        ALTER INDEX IF EXISTS %s RENAME TO %s;
    END IF;
END $$;
`, pg.Literal(old.claims), old.claims, pg.Ident("claims_"+view.Nonce),
			pg.Ident(s.schema.Name, "claims_"+lost.Nonce+"_pkey"), pg.Ident("claims_"+view.Nonce+"_pkey"))
	}
	return s.steps(sql + fmt.Sprintf("DROP TABLE IF EXISTS %s, %s, %s;\n", old.claims, old.entries, old.duplicates) +
		s.createTablesSQL(view, d, shapes) + s.schema.SQL(`UPDATE {schema}.indexes SET nonce = `) +
		pg.Literal(view.Nonce) + ", view = " + viewLiteral(view) + " WHERE nonce = " + pg.Literal(lost.Nonce)), nil
}

// dropUnrecordedSQL removes the tables of the indexes whose records are gone, or is empty.
func (s *Store) dropUnrecordedSQL(ctx context.Context) (string, error) {
	return pg.Value[string](ctx, s.schema.On(s.db), `
		SELECT coalesce('DROP TABLE IF EXISTS ' || string_agg(format('%s.%I', $1::text, relname), ', '), '')
		FROM pg_class, substring(relname::text, '^(?:entries|claims|duplicates)_([a-z2-7]{8,10})$') own
		WHERE relnamespace = to_regnamespace($1) AND relkind = 'r' AND own IS NOT NULL
		AND NOT EXISTS (SELECT FROM {schema}.indexes WHERE nonce = own)`, pg.Ident(s.schema.Name))
}
