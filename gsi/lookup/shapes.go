package lookup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// rowShape is the shape of one relation of a table on a shard.
type rowShape struct {
	*source.Shape
	// table is nil if the shape has a Problem.
	table *schema.Table
	// idPrefix starts the identities of all of its rows.
	idPrefix string
	// formerName is the relation's name in the configuration, as SQL, if it has been renamed.
	formerName string
}

// relation names a table's rows on a shard. The tenant is empty unless each tenant has a schema.
type relation struct{ table, tenant string }

// soleTenant stands for the one relation of a table that is not spread over schemas.
var soleTenant = []string{""}

// CachedTable gives the shape, if any is cached, of a table that is not spread over schemas. It may be out of date.
func (f *Finder) CachedTable(shard, table string) *schema.Table {
	if cached, ok := f.watched[shard].shapes.Load(relation{table: table}); ok {
		return cached.(*rowShape).table
	}
	return nil
}

// DescribeTable asks the shard for what CachedTable gives. It is nil if the shard cannot have the table captured.
func (f *Finder) DescribeTable(ctx context.Context, shard, table string) (*schema.Table, error) {
	shapes, err := f.watched[shard].describe(ctx, table, soleTenant)
	if len(shapes) == 0 {
		return nil, f.watched[shard].blame(err)
	}
	return shapes[0].table, nil
}

// tenants lists the schemas that may now hold a part of the table, and forgets the shapes of those that have gone.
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
	for key := range w.shapes.Range {
		if r := key.(relation); r.table == table {
			if _, listed := slices.BinarySearch(names, r.tenant); !listed {
				w.shapes.Delete(key)
			}
		}
	}
	return names, nil
}

// shapesOf gives the relations that the shard has for some tenants, in any order.
// Those that are not cached are described together.
func (w *watchedShard) shapesOf(ctx context.Context, table string, tenants []string) (shapes []*rowShape, err error) {
	var unknown []string
	for _, tenant := range tenants {
		if cached, ok := w.shapes.Load(relation{table, tenant}); ok && !w.mayBeReplaced(ctx, cached.(*rowShape)) {
			shapes = append(shapes, cached.(*rowShape))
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

// mayBeReplaced tells whether another table may have taken the name under which a renamed one is captured.
// It has to ask, because reads of the renamed table would go on succeeding.
func (w *watchedShard) mayBeReplaced(ctx context.Context, shape *rowShape) bool {
	if shape.formerName == "" {
		return false
	}
	taken, err := pg.Value[bool](ctx, w.Shard, `SELECT to_regclass($1) IS NOT NULL`, shape.formerName)
	return taken || err != nil
}

// describe reads shapes from the shard's catalogue, and caches them.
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
	for _, described := range catalogue[table] {
		shape := &rowShape{Shape: described}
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
		// Setup approves a column without altering the table, so no read would notice that such a shape is out of date.
		if len(shape.Unapproved()) == 0 {
			w.shapes.Store(relation{shape.Name, shape.Tenant()}, shape)
		}
	}
	return shapes, nil
}

// rowQuery reads one relation. It fails with source.ErrShapeChanged if the shape is out of date.
type rowQuery func(*rowShape) error

// query runs a query, and once more if the shape has changed. A relation that has gone has no rows.
func (w *watchedShard) query(ctx context.Context, shape *rowShape, query rowQuery) error {
	outdated, err := shape.try(query)
	if !outdated {
		return err
	}
	w.shapes.Delete(relation{shape.Name, shape.Tenant()})
	present, err := w.describe(ctx, shape.Name, []string{shape.Tenant()})
	if len(present) > 0 {
		_, err = present[0].try(query)
	}
	return err
}

// try runs a query, and tells whether it failed in a way that a newer shape could mend.
func (s *rowShape) try(query rowQuery) (outdated bool, err error) {
	if s.Problem != "" {
		return false, fmt.Errorf("table %s: %s", s.Qualified(), s.Problem)
	}
	err = query(s)
	// The type that has refused a key may have changed since.
	return errors.Is(err, source.ErrShapeChanged) || errors.As(err, new(sink.CannotFollow)) ||
		errors.As(err, new(BadQuery)), err
}
