package gsi

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// rowShape is one relation of a table on a shard.
type rowShape struct {
	*source.Shape
	// table is nil if the shape has a Problem.
	table *schema.Table
	// unicode is set if the database is in UTF-8.
	unicode bool
	// idPrefix starts the identities of all of its rows.
	idPrefix string
	// formerName is the name in the file, as SQL, if the relation has another now.
	formerName string
}

// relation names a table's rows on a shard. The tenant is empty unless each has a schema.
type relation struct{ table, tenant string }

// shapeCache keeps a shape until a read finds it out of date. It never records that a relation is absent,
// since no read would notice its return.
type shapeCache struct {
	mu     sync.RWMutex
	shapes map[relation]*rowShape
}

func (c *shapeCache) get(table, tenant string) *rowShape {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.shapes[relation{table, tenant}]
}

func (c *shapeCache) put(shape *rowShape) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shapes[relation{shape.Name, shape.Tenant()}] = shape
}

func (c *shapeCache) forget(table, tenant string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.shapes, relation{table, tenant})
}

// keepOnly forgets the table's tenants that are not in a sorted list.
func (c *shapeCache) keepOnly(table string, tenants []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.shapes, func(r relation, _ *rowShape) bool {
		_, listed := slices.BinarySearch(tenants, r.tenant)
		return r.table == table && !listed
	})
}

// soleTenant stands for the one relation of a table that is not spread over schemas.
var soleTenant = []string{""}

// tenants lists the schemas that may now hold a part of the table.
func (w *watchedShard) tenants(ctx context.Context, table string) ([]string, error) {
	entry, _ := w.config.Table(table)
	if entry.Schemas == "" {
		return soleTenant, nil
	}
	names, err := pg.Column[string](ctx, w.Shard, `SELECT nspname::text FROM pg_namespace`)
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !entry.InSchema(name) })
	slices.Sort(names)
	w.shapes.keepOnly(table, names)
	return names, nil
}

// shapesOf gives the relations that the shard has for some tenants, in any order. Those that are not cached
// are described together.
func (w *watchedShard) shapesOf(ctx context.Context, table string, tenants []string) (shapes []*rowShape, err error) {
	var unknown []string
	for _, tenant := range tenants {
		if shape := w.shapes.get(table, tenant); shape != nil && !w.isSupplanted(ctx, shape) {
			shapes = append(shapes, shape)
		} else {
			unknown = append(unknown, tenant)
		}
	}
	if len(unknown) == 0 {
		return shapes, nil
	}
	described, err := w.describe(ctx, table, unknown)
	return append(shapes, described...), err
}

// isSupplanted tells whether another table may have taken the name under which a renamed one is captured.
// Nothing about the renamed one shows that.
func (w *watchedShard) isSupplanted(ctx context.Context, shape *rowShape) bool {
	if shape.formerName == "" {
		return false
	}
	var taken bool
	err := w.Shard.QueryRow(ctx, `SELECT to_regclass($1) IS NOT NULL`, shape.formerName).Scan(&taken)
	return taken || err != nil
}

func (w *watchedShard) describe(ctx context.Context, table string, tenants []string) (shapes []*rowShape, err error) {
	entry, captured := w.config.Table(table)
	if !captured {
		return nil, fmt.Errorf("table %s is not in this process's configuration", table)
	}
	pick := source.Pick{Tables: []string{table}}
	if entry.Schemas != "" {
		pick.Tenants = tenants
	}
	catalogue, err := w.Describe(ctx, w.config, pick)
	if err != nil || len(catalogue[table]) == 0 {
		return nil, err
	}
	var unicode bool
	if err := w.Shard.QueryRow(ctx, `SELECT current_setting('server_encoding') = 'UTF8'`).Scan(&unicode); err != nil {
		return nil, err
	}
	for _, described := range catalogue[table] {
		shape := &rowShape{Shape: described, unicode: unicode}
		if shape.Kind == schema.PerSchema {
			shape.idPrefix = string(schema.JoinKey(nil, shape.Tenant(), ""))
		}
		if name := pg.Ident(cmp.Or(shape.Tenant(), entry.Schema), entry.Relation); name != shape.Qualified() {
			shape.formerName = name
		}
		shapes = append(shapes, shape)
		if shape.Problem != "" {
			continue
		}
		if shape.table, err = described.Table(); err != nil {
			return nil, err
		}
		// Setup approves a column without altering the table.
		if len(shape.Unapproved()) == 0 {
			w.shapes.put(shape)
		}
	}
	return shapes, nil
}
