// Package zoo is a test application with a table of every shape, and seeded random writes and migrations for them.
//
// Start with shapes.go, which lists the tables.
package zoo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/schema/placement"
)

// Secret is a value that is only in tables and columns which must not leave the shards.
const Secret = "must-stay-on-the-shard"

// Schema is what a shard needs before New.
const Schema = `CREATE TABLE schema_migrations (version int PRIMARY KEY);`

// Tenants are numbered from 0, and ids from 1.
const tenants, ids = 6, 10

// Options describe how the pipeline around the zoo places tenants.
type Options struct {
	// Route names the shard that owns a shard key, or a tenant's schema.
	Route func(key string) string
	// Moves leaves out what a move refuses.
	Moves bool
	// Count is told of each write that has changed something.
	Count func(kind string)
}

// Zoo is the application on a rig's shards.
type Zoo struct {
	Options
	rig    *rig.Rig
	shards []string
	shapes []shape

	migrations []string
	// migrated counts the migrations by shard, and schemaChanges the changes by tenant.
	migrated      map[string]int
	schemaChanges map[int]int

	wanderer   int
	wandererOn string
}

// New creates and fills the tables on shards that have the Schema, and adds them and their indexes to the file.
func New(r *rig.Rig, o Options, random *rand.Rand) *Zoo {
	z := &Zoo{Options: o, rig: r, shards: slices.Sorted(maps.Keys(r.Shards))}
	z.migrated, z.schemaChanges = map[string]int{}, map[int]int{}
	z.shapes = slices.DeleteFunc(slices.Concat(steadyShapes, migratingShapes), func(s shape) bool {
		return s.blocksMoves && o.Moves || s.since > r.Shards["s1"].Server.Major()
	})
	z.migrations = orderMigrations(z.shapes, random)
	r.Merge("tables", patterns)
	for _, s := range z.shapes {
		r.Merge("tables", s.entry)
		r.Merge("gsi.indexes", s.index)
		z.create(s, random)
	}
	if !o.Moves {
		r.Merge("tables", schemaEntry)
		r.Merge("gsi.indexes", schemaIndex)
		for tenant := range tenants {
			for range 2 - tenant%3 {
				z.changeTenant(tenant, random)
			}
		}
		z.addWanderer(random)
	}
	for _, shard := range r.Shards {
		shard.RememberNames()
	}
	return z
}

func (z *Zoo) create(s shape, random *rand.Rand) {
	for _, shard := range z.shards {
		if s.onlyOn != "" && s.onlyOn != shard {
			continue
		}
		statements := []string{s.create}
		for tenant := range tenants {
			for i := 0; i < ids/2 && z.Route(strconv.Itoa(tenant)) == shard; i++ {
				statements = append(statements, z.fill(s.insert, tenant, random))
			}
		}
		z.rig.Shards[shard].Exec(strings.Join(statements, ";"))
	}
}

// fill puts random values into a statement.
func (z *Zoo) fill(sql string, tenant int, random *rand.Rand) string {
	id, n := 1+random.IntN(ids), random.IntN(100_000)
	owned := id
	if z.Moves {
		owned += 1000 * (tenant + 1)
	}
	return strings.NewReplacer(
		"{tenant}", strconv.Itoa(tenant), "{schema}", schemaOf(tenant), "{id}", strconv.Itoa(id),
		"{owned}", strconv.Itoa(owned), "{n}", strconv.Itoa(n), "{email}", fmt.Sprintf("'User%d@example.com'", n%20),
	).Replace(sql)
}

// Finish completes the migrations. If the file has a placement, it also takes the wanderer back to where that puts it.
func (z *Zoo) Finish(random *rand.Rand) {
	for left := true; left; {
		left = z.Migrate(random)
	}
	for !z.Moves && z.rig.Config().Placement != nil && z.wandererOn != z.Route(schemaOf(z.wanderer)) {
		z.Wander(random, func() {})
	}
}

// execUntilCommitted runs SQL that can be repeated, until a shard has committed it.
func (z *Zoo) execUntilCommitted(shard, sql string) {
	z.retry(func(ctx context.Context) error {
		_, err := z.rig.Shards[shard].Pool.Exec(ctx, sql)
		return err
	})
}

// retry repeats work while servers are down. It is not cancelled, so that nothing can commit after it has returned.
func (z *Zoo) retry(work func(context.Context) error) {
	var err error
	ctx := context.Background()
	_ = retry.For(ctx, rig.Timeout, func() error {
		err = work(ctx)
		if isOutage(err) {
			return err
		}
		return nil
	})
	assert.NoError(z.rig.T, err)
}

// isOutage tells an error that a fault or another session has caused from one that is the statement's own.
func isOutage(err error) bool {
	refused, answered := errors.AsType[*pgconn.PgError](err)
	_, moved := placement.AsNotOwner(err)
	return err != nil && (!answered || moved || slices.Contains([]string{"08", "40", "57"}, refused.Code[:2]))
}
