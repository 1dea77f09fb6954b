//go:build long

package chaos_test

import (
	"fmt"
	"strings"

	"github.com/shardstream/shardstream/e2e/rig"
)

// serverCopy is a backup of everything but the shards, made while the pipeline ran.
type serverCopy struct {
	// name is that of the search snapshot and of the ClickHouse database.
	name  string
	dumps map[*rig.Database]string
}

func (m *meddler) copyServers() {
	m.withoutFaults(func() {
		c := serverCopy{name: fmt.Sprintf("copy%d_%s", len(m.copies), m.Name), dumps: map[*rig.Database]string{}}
		for _, d := range []*rig.Database{m.Stores["g1"], m.Stores["g2"], m.control} {
			if c.dumps[d] == "" {
				m.until("dump a database", func() (err error) {
					c.dumps[d], err = runClient(d, "", "pg_dump")
					return err
				})
			}
		}
		m.copyAnalytics(c.name)
		m.snapshotSearch(c.name)
		m.copies = append(m.copies, c)
	})
}

var storeActs = []act{
	onEntries("store: truncate an index's entries", "TRUNCATE %s"),
	onEntries("store: delete all of an index's entries", "DELETE FROM %s"),
	{"store: truncate all its tables", onStores, func(t *turn) { t.truncateAll(t.Stores[t.store], "gsi") }},
	{"store: restore it from a dump", onStores, func(t *turn) { t.restore(t.Stores[t.store], t.earlier) }},
	{"store: restore an index's entries from a dump", onStores, restoreEntries},
	{"store: VACUUM FULL", onStores, func(t *turn) { t.execAs(superuserOf(t.Stores[t.store]), "VACUUM FULL") }},
	tamperWithEntries("tamper: remove index entries", "DELETE FROM %s"),
	tamperWithEntries("tamper: edit index entries", `UPDATE %s SET entry = regexp_replace(entry, '("n":"?)', '\19')`),
	{"control: truncate all its tables", onStores, func(t *turn) { t.truncateAll(t.control, "control") }},
	// Only the first copy is from before the move.
	{"control: restore it from a dump", onStores, func(t *turn) { t.restore(t.control, t.copies[0]) }},
}

// entries names the table from which a store serves an index. After an earlier act it may have to be made anew.
func (m *meddler) entries(store, index string) (table string) {
	m.until("store "+store+" serves "+index, func() error {
		return m.Stores[store].Pool.QueryRow(m.T.Context(), `
			SELECT 'shardstream__gsi_`+m.Name+`.entries_' || nonce FROM shardstream__gsi_`+m.Name+`.indexes
			WHERE view ->> 'name' = $1 ORDER BY view ->> 'serving' = 'true' DESC LIMIT 1`, index).Scan(&table)
	})
	return table
}

// ifExists makes SQL do nothing to a table that the pipeline has just replaced.
func ifExists(sql string) string {
	return "DO $$ BEGIN " + sql + "; EXCEPTION WHEN undefined_table THEN END $$"
}

func onEntries(name, sql string) act {
	return act{name, onStores, func(t *turn) {
		t.execAs(ownerOf(t.Stores[t.store]), ifExists(fmt.Sprintf(sql, t.entries(t.store, t.table))))
	}}
}

func tamperWithEntries(name, sql string) act {
	return act{name, onStores, func(t *turn) {
		where := " WHERE key IN (" + quotedList(t.tampered.pick("index")) + ")"
		for name, store := range t.Stores {
			t.execAs(ownerOf(store), ifExists(fmt.Sprintf(sql, t.entries(name, "relics"))+where))
		}
	}}
}

// truncateAll empties every table in one of the pipeline's schemas.
func (t *turn) truncateAll(d *rig.Database, schema string) {
	t.execAs(ownerOf(d), `DO $$ BEGIN EXECUTE (
		SELECT 'TRUNCATE ' || string_agg(format('%I.%I', schemaname, tablename), ', ') FROM pg_tables
		WHERE schemaname = 'shardstream__`+schema+"_"+t.Name+`'); END $$`)
}

func (t *turn) restore(d *rig.Database, from serverCopy) {
	t.runScript(d, fmt.Sprintf("DROP SCHEMA IF EXISTS shardstream__gsi_%s, shardstream__control_%[1]s CASCADE;\n%s",
		t.Name, from.dumps[d]))
}

// restoreEntries replaces one table's rows by those in a dump, or by none if the table is newer than the dump.
func restoreEntries(t *turn) {
	store, table := t.Stores[t.store], t.entries(t.store, t.table)
	script := "TRUNCATE " + table + ";\n"
	if _, rest, found := strings.Cut(t.earlier.dumps[store], "\nCOPY "+table+" "); found {
		rows, _, _ := strings.Cut(rest, "\n\\.\n")
		script += "COPY " + table + " " + rows + "\n\\.\n"
	}
	t.runScript(store, script)
}

func (t *turn) runScript(d *rig.Database, script string) {
	t.until("restore a dump", func() error {
		_, err := runClient(d, script, "psql", "--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1", "-f-")
		return err
	})
}
