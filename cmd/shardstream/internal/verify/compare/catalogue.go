package compare

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/retry"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

const (
	rereadPause = 50 * time.Millisecond
	// maxAlterations is how often a table may be altered under one read.
	maxAlterations = 100
)

// Catalogues has each shard's relations, by the shard's name.
type Catalogues map[string]source.Catalogue

// Describe reads some tables' relations on the shards, or those of all tables if it is given none.
func Describe(ctx context.Context, cfg *config.Config, shards source.Shards, tables []string) (Catalogues, error) {
	var mu sync.Mutex
	catalogues := Catalogues{}
	g, ctx := errgroup.WithContext(ctx)
	for name, shard := range shards {
		g.Go(func() error {
			catalogue, err := shard.Describe(ctx, cfg, source.Pick{Tables: tables})
			mu.Lock()
			defer mu.Unlock()
			catalogues[name] = catalogue
			return blame.On("shard "+name, err)
		})
	}
	return catalogues, g.Wait()
}

// Relations lists a table's relations on the shards that it is captured from.
func (c Catalogues) Relations(t *Table) []*source.Shape {
	return lists.FlatMap(t.Shards, func(shard *source.Shard) []*source.Shape { return c[shard.Name][t.Name] })
}

// shapes lists a table's distinct shapes. It fails if capture has paused or refused any of its relations.
func (c Catalogues) shapes(t *Table) (shapes []*schema.Table, err error) {
	for _, shard := range t.Shards {
		for _, relation := range c[shard.Name][t.Name] {
			shape, err := relation.Table()
			if relation.Problem != "" {
				err = errors.New(relation.Problem)
			}
			if err != nil {
				return nil, fmt.Errorf("%s on shard %s cannot be captured: %w", relation.Label(), shard.Name, err)
			}
			same := func(known *schema.Table) bool { return known.Version() == shape.Version() }
			if !slices.ContainsFunc(shapes, same) {
				shapes = append(shapes, shape)
			}
		}
	}
	return shapes, nil
}

// Update replaces some tables' relations with those in a later result of Describe.
func (c Catalogues) Update(later Catalogues, tables []*Table) {
	for shard, catalogue := range later {
		if c[shard] == nil {
			c[shard] = source.Catalogue{}
		}
		for _, t := range tables {
			c[shard][t.Name] = catalogue[t.Name]
		}
	}
}

// refresh reads some tables' relations again, and prepares for them.
// Tenants come and go, columns change and keys move while a comparison runs, so each recheck starts with it.
func (c *Comparison) refresh(ctx context.Context, tables []*Table) error {
	shards := source.Shards{}
	for _, t := range tables {
		for _, shard := range slices.Concat(t.Shards, t.Copies) {
			shards[shard.Name] = shard
		}
	}
	later, err := Describe(ctx, c.Config, shards, Names(tables))
	if err != nil {
		return err
	}
	c.Catalogues.Update(later, tables)
	return c.prepare(ctx, tables)
}

// prepare reads the placement, and opens some tables' views for their current shapes.
func (c *Comparison) prepare(ctx context.Context, tables []*Table) (err error) {
	if c.Placement != nil {
		if c.placement, err = c.Placement(ctx); err != nil {
			return err
		}
	}
	return Each(ctx, tables, func(ctx context.Context, t *Table) error {
		shapes, err := c.Catalogues.shapes(t)
		if err != nil {
			return err
		}
		for _, view := range t.active() {
			view.Auditor, view.Err = view.Open(ctx, shapes)
		}
		return nil
	})
}

// Names lists the tables' names.
func Names(tables []*Table) []string {
	return lists.Map(tables, func(t *Table) string { return t.Name })
}

// relation is a table, or one tenant's part of it, on one shard.
type relation struct {
	shard *source.Shard
	shape *source.Shape
	table *schema.Table
}

// readCurrent calls read, and again with the relation's new shape each time that it fails with source.ErrShapeChanged.
// It returns nil if the relation has been dropped, since that has no rows left to read.
func (c *Comparison) readCurrent(
	ctx context.Context, shard *source.Shard, shape *source.Shape, read func(relation) error,
) error {
	pick := source.Pick{Tables: []string{shape.Name}}
	if shape.Tenant() != "" {
		pick.Tenants = []string{shape.Tenant()}
	}
	for range maxAlterations {
		table, err := shape.Table()
		if err == nil {
			err = read(relation{shard, shape, table})
		}
		if !errors.Is(err, source.ErrShapeChanged) {
			return blame.On("shard "+shard.Name, err)
		}
		if err := retry.Sleep(ctx, rereadPause); err != nil {
			return err
		}
		catalogue, err := shard.Describe(ctx, c.Config, pick)
		if err != nil || len(catalogue[shape.Name]) == 0 {
			return blame.On("shard "+shard.Name, err)
		}
		shape = catalogue[shape.Name][0]
	}
	return fmt.Errorf("%s on shard %s keeps being altered: try again after the migration", shape.Label(), shard.Name)
}
