package zoo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

const (
	schemaEntry = `users: {schemas: "tenant_*", replica_identity: key}`
	schemaIndex = `users: {table: users, columns: [email], include: [plan]}`

	dropTenant = `DROP SCHEMA IF EXISTS {schema} CASCADE`
	addPlan    = `ALTER TABLE {schema}.users ADD plan text DEFAULT 'plan {n}'`
)

var (
	createUsers = `CREATE SCHEMA {schema}; CREATE TABLE {schema}.users (id int PRIMARY KEY, email text)` +
		withLargeValue("{schema}.users")
	addTenant = createUsers + `; INSERT INTO {schema}.users SELECT n, {email} FROM generate_series(1, {id}) n`
)

// schemaWrites go to the shard that has the tenant's schema, which need not exist just then.
var schemaWrites = []write{
	{"row in a tenant's schema inserted", `INSERT INTO {schema}.users VALUES ({id}, {email}) ON CONFLICT DO NOTHING`},
	{"row in a tenant's schema updated", `UPDATE {schema}.users SET email = {email} WHERE id = {id}`},
	{"row in a tenant's schema deleted", `DELETE FROM {schema}.users WHERE id = {id}`},
}

// schemaChanges are applied in turn to each tenant, so that one shard has tenants of different shapes.
var schemaChanges = []write{
	{"tenant's schema created", addTenant},
	{"tenant's schema migrated", addPlan},
	{"tenant's schema dropped", dropTenant},
}

func schemaOf(tenant int) string { return "tenant_" + strconv.Itoa(tenant) }

// ChangeTenant creates, migrates or drops a tenant's schema. It is not for concurrent use.
func (z *Zoo) ChangeTenant(random *rand.Rand) {
	if !z.Moves {
		// The first stays, with the index's included column.
		z.changeTenant(1+random.IntN(tenants-1), random)
	}
}

func (z *Zoo) changeTenant(tenant int, random *rand.Rand) {
	change := schemaChanges[z.schemaChanges[tenant]%len(schemaChanges)]
	z.execUntilCommitted(z.Route(schemaOf(tenant)), `DO $$ BEGIN `+z.fill(change.sql, tenant, random)+`;
		EXCEPTION WHEN duplicate_schema OR duplicate_column THEN END $$`)
	z.schemaChanges[tenant]++
	z.Count(change.kind)
}

// The wanderer is a tenant that the application moves by itself. These are its rows, beside those in its schema.
var wanderersRows = []struct{ table, key string }{
	{"accounts", "id"}, {"tokens", "tenant"}, {"billing.invoices", "tenant"},
}

// addWanderer picks a tenant that no other write goes to, and whose schema belongs on the same shard as its rows.
func (z *Zoo) addWanderer(random *rand.Rand) {
	z.wanderer = 1000
	for z.Route(strconv.Itoa(z.wanderer)) != z.Route(schemaOf(z.wanderer)) {
		z.wanderer++
	}
	z.wandererOn = z.Route(schemaOf(z.wanderer))
	z.execUntilCommitted(z.wandererOn, z.fill(addTenant, z.wanderer, random))
	z.writeAsWanderer(random)
}

func (z *Zoo) writeAsWanderer(random *rand.Rand) {
	for _, s := range z.shapes {
		for _, rows := range wanderersRows {
			if strings.HasPrefix(s.insert, "INSERT INTO "+rows.table+" ") {
				z.execUntilCommitted(z.wandererOn, z.fill(s.insert, z.wanderer, random))
			}
		}
	}
}

// Wander moves a tenant to the next shard with no help from the pipeline: it inserts there, and then deletes here.
// It calls between while both shards have the rows. It is not for concurrent use.
func (z *Zoo) Wander(random *rand.Rand, between func()) {
	if z.Moves {
		return
	}
	from := z.wandererOn
	to := z.shards[(slices.Index(z.shards, from)+1)%len(z.shards)]
	users := schemaOf(z.wanderer) + ".users"
	copying := []string{z.fill(dropTenant+"; "+createUsers, z.wanderer, random), z.dump(from, users, "true")}
	deleting := []string{z.fill(dropTenant, z.wanderer, random)}
	for _, rows := range wanderersRows {
		condition := fmt.Sprint(rows.key, " = ", z.wanderer)
		copying = append(copying, z.dump(from, rows.table, condition))
		deleting = append(deleting, "DELETE FROM "+rows.table+" WHERE "+condition)
	}
	z.execUntilCommitted(to, strings.Join(copying, "; "))
	between()
	z.execUntilCommitted(from, strings.Join(deleting, "; "))
	z.wandererOn = to
	// A new row follows the copies, which are not written again.
	z.execUntilCommitted(to,
		z.fill(`INSERT INTO tokens VALUES ({tenant}, {id}, {email}) ON CONFLICT DO NOTHING`, z.wanderer, random))
	z.Count("tenant moved by the application")
}

// dump gives the statement that inserts some of a shard's rows on another.
func (z *Zoo) dump(shard, table, condition string) (insert string) {
	z.retry(func(ctx context.Context) error {
		return z.rig.Shards[shard].Pool.QueryRow(ctx, `
			SELECT format(
				'INSERT INTO %1$s SELECT * FROM json_populate_recordset(NULL::%1$s, %2$L) ON CONFLICT DO NOTHING',
				$1::text, json_agg(t))
			FROM `+table+` t WHERE `+condition, table).Scan(&insert)
	})
	return insert
}
