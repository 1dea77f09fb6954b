package zoo

// shape is one kind of table, with all that the application does to it.
// In its SQL, {tenant}, {id} and {n} stand for random numbers, and {email} for an address that many rows share.
type shape struct {
	// create is run on every shard. entry and index are lines of YAML; without an entry a pattern matches the table.
	create, entry, index string
	// insert also fills the table before the pipeline starts.
	insert string
	writes []write
	// migrations are applied in order, to one shard at a time.
	migrations []string

	// blocksMoves is set for what a move refuses: columns that are held back, and shards that differ.
	blocksMoves bool
	// onlyOn is the one shard that has the table, if the others lack it.
	onlyOn string
	// since is the first major version of Postgres that has the shape.
	since int
}

type write struct{ kind, sql string }

// More than half of the tables are on replica_identity: key, some of them by these patterns.
const patterns = `
"*": {shard_key: tenant}
"billing.*": {shard_key: tenant, replica_identity: key}
"post*": {shard_key: tenant, replica_identity: key}
"tag*": {shard_key: tenant, replica_identity: key}
"token*": {shard_key: tenant, replica_identity: key}
"tmp_*": {skip: true}
schema_migrations: {skip: true}`

const tenantsRow = ` WHERE tenant = {tenant} AND id = {id}`

// withLargeValue follows the statement that creates a table. It adds a column that most updates leave alone, and that
// Postgres then omits unless the table has REPLICA IDENTITY FULL.
func withLargeValue(table string) string {
	return `; ALTER TABLE ` + table + ` ADD photo text DEFAULT repeat(md5(random()::text), 100);
		ALTER TABLE ` + table + ` ALTER photo SET STORAGE EXTERNAL`
}

// Every shard draws its ids from the same few, so they overlap.
var steadyShapes = []shape{{
	create: `CREATE TABLE accounts (id bigint PRIMARY KEY, owner text NOT NULL)`,
	entry:  `accounts: {shard_key: id, replica_identity: key}`,
	index:  `accounts: {table: accounts, columns: [owner]}`,
	insert: `INSERT INTO accounts VALUES ({tenant}, {email}) ON CONFLICT (id) DO UPDATE SET owner = excluded.owner`,
}, {
	create: `
		CREATE SCHEMA billing;
		CREATE TABLE billing.invoices (tenant bigint, id int, total numeric(10,2), PRIMARY KEY (tenant, id))
			PARTITION BY HASH (id);
		CREATE TABLE billing.invoices_0 PARTITION OF billing.invoices FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE billing.invoices_1 PARTITION OF billing.invoices FOR VALUES WITH (MODULUS 2, REMAINDER 1)`,
	insert: `INSERT INTO billing.invoices VALUES ({tenant}, {id}, {n} / 100.0) ON CONFLICT DO NOTHING`,
	writes: []write{{"partitioned row deleted", `DELETE FROM billing.invoices` + tenantsRow}},
}, {
	create: `
		CREATE TABLE countries (code text PRIMARY KEY, name text);
		INSERT INTO countries VALUES ('DE', 'Germany'), ('VN', 'Vietnam')`,
	entry: `countries: {reference: s1, replica_identity: key}`,
}, {
	// Local because it lacks the pattern's shard key.
	create: `CREATE TABLE comments (id int PRIMARY KEY, author text, likes int)`,
	index:  `comments: {table: comments, columns: [author], normalize: [lower], include: [likes]}`,
	insert: `INSERT INTO comments VALUES ({id}, {email}, {n}) ON CONFLICT DO NOTHING`,
	writes: []write{
		{"local row updated", `UPDATE comments SET author = {email}, likes = {n} WHERE id = {id}`},
		{"local row deleted", `DELETE FROM comments WHERE id = {id}`},
		{"local row given another id", `UPDATE comments SET id = 1 + {n} % 20 WHERE id = {id}`},
	},
}, {
	// Local though it has the shard key. Its row key is (area, name): no earlier or shorter index will do.
	create: `
		CREATE TABLE settings (
			alias text UNIQUE, area text NOT NULL, name text NOT NULL, version int NOT NULL, tenant bigint,
			UNIQUE (area, name) INCLUDE (tenant), UNIQUE (name, area), UNIQUE (area, version, name));
		CREATE UNIQUE INDEX ON settings (area) WHERE version < 0;
		CREATE UNIQUE INDEX ON settings (lower(name))` + withLargeValue("settings"),
	entry:  `settings: {local: true, replica_identity: key}`,
	index:  `settings: {table: settings, columns: [name], include: [version]}`,
	insert: `INSERT INTO settings VALUES (NULL, 'a:b', 'name\{id}', {n}, {tenant}) ON CONFLICT DO NOTHING`,
	writes: []write{
		{"local row with a unique key updated", `UPDATE settings SET version = {n} WHERE name = 'name\{id}'`},
		{"local row with a unique key deleted", `DELETE FROM settings WHERE name = 'name\{id}'`},
	},
}, {
	create: `CREATE TABLE tokens (tenant bigint NOT NULL, id int NOT NULL, holder text, UNIQUE (tenant, id))` +
		withLargeValue("tokens"),
	index:  `tokens: {table: tokens, columns: [holder], include: [photo]}`,
	insert: `INSERT INTO tokens VALUES ({tenant}, {id}, {email}) ON CONFLICT DO NOTHING`,
	writes: []write{
		{"row with a unique key updated", `UPDATE tokens SET holder = {email}` + tenantsRow},
		{"row with a unique key deleted", `DELETE FROM tokens` + tenantsRow},
	},
}, {
	// {owned} is {id}, except where tenants are moved: a move refuses rows whose primary keys collide.
	create: `CREATE TABLE templates (id int PRIMARY KEY, tenant bigint, author text)`,
	index:  `templates: {table: templates, columns: [author]}`,
	insert: `INSERT INTO templates VALUES ({id}, NULL, {email}) ON CONFLICT DO NOTHING`,
	writes: []write{
		{"row gains its shard key", `UPDATE templates SET tenant = {tenant}, id = {owned} WHERE id = {id}`},
		{"row loses its shard key", `UPDATE templates SET tenant = NULL, id = {id} WHERE id = {owned} AND tenant >= 0`},
		{"row with a nullable key updated", `UPDATE templates SET author = {email} WHERE id IN ({id}, {owned})`},
		{"row with a nullable key deleted", `DELETE FROM templates WHERE id = {id}`},
	},
}, {
	// An update sends neither the old row nor, if it is unchanged, the script.
	create: `
		CREATE TABLE films (
			tenant bigint, id int, director text, minutes int,
			hours numeric GENERATED ALWAYS AS (minutes / 60.0) VIRTUAL,
			script text, PRIMARY KEY (tenant, id));
		ALTER TABLE films ALTER script SET STORAGE EXTERNAL`,
	index: `films: {table: films, columns: [director], include: [minutes]}`,
	insert: `INSERT INTO films VALUES ({tenant}, {id}, {email}, {n}, DEFAULT, repeat(md5('{n}'), 200))
		ON CONFLICT DO NOTHING`,
	writes: []write{
		{"virtual column: large value kept", `UPDATE films SET director = {email}, minutes = {n}` + tenantsRow},
		{"virtual column: large value replaced", `UPDATE films SET script = repeat(md5('{n}'), 200)` + tenantsRow},
		{"virtual column: row given another id", `UPDATE films SET id = 1 + {n} % 20` + tenantsRow},
		{"virtual column: row deleted", `DELETE FROM films` + tenantsRow},
	},
	since: 18,
}, {
	create: `CREATE TABLE customers (tenant bigint, id int, email text, passport text, PRIMARY KEY (tenant, id))`,
	entry:  `customers: {shard_key: tenant, only: [email], replica_identity: key}`,
	insert: `INSERT INTO customers VALUES ({tenant}, {id}, {email}, '` + Secret + `')
		ON CONFLICT (tenant, id) DO UPDATE SET email = excluded.email`,
	blocksMoves: true,
}, {
	create:      `CREATE TABLE trials (tenant bigint, id int, email text, PRIMARY KEY (tenant, id))`,
	index:       `trials: {table: trials, columns: [email]}`,
	insert:      `INSERT INTO trials VALUES ({tenant}, {id}, {email}) ON CONFLICT DO NOTHING`,
	writes:      []write{{"row of a table on one shard deleted", `DELETE FROM trials` + tenantsRow}},
	onlyOn:      "s2",
	blocksMoves: true,
}, {
	// Neither is captured: one has no key, and the file skips the other.
	create: `CREATE TABLE audit_log (line int, note text); CREATE TABLE tmp_import (line int PRIMARY KEY, note text)`,
	insert: `INSERT INTO audit_log VALUES ({id}, '` + Secret + `');
		INSERT INTO tmp_import VALUES ({n}, '` + Secret + `') ON CONFLICT DO NOTHING`,
	writes: []write{{"row with no key deleted", `DELETE FROM audit_log WHERE line = {id}`}},
}}
