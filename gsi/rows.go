package gsi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

type wanted struct {
	*Match
	key []byte
}

// fetchRows reads matches' rows from the shards that hold them, and from no other.
// It drops the matches that no longer have a row with their key.
func (f *Finder) fetchRows(ctx context.Context, s *search, d *definition, results []Result) error {
	entry, _ := f.config.Table(d.view.Table)
	byShard := map[string]map[string][]wanted{}
	for _, result := range results {
		for i := range result.Matches {
			match, tenant := &result.Matches[i], ""
			if entry.Schemas != "" {
				tenant = match.ShardKey
			}
			if byShard[match.Shard] == nil {
				byShard[match.Shard] = map[string][]wanted{}
			}
			byShard[match.Shard][tenant] = append(byShard[match.Shard][tenant], wanted{match, result.key})
		}
	}
	err := inParallel(byShard, func(name string, byTenant map[string][]wanted) error {
		shard := f.shards[name]
		if shard == nil {
			return fmt.Errorf("shard %s is not in this process's configuration", name)
		}
		return shard.named(shard.inTurn(ctx, func() error { return shard.fetchTenants(ctx, s, d, byTenant) }))
	})
	for i := range results {
		results[i].Matches = slices.DeleteFunc(results[i].Matches, func(m Match) bool { return m.row == nil })
	}
	return err
}

func (w *watchedShard) fetchTenants(ctx context.Context, s *search, d *definition, byTenant map[string][]wanted) error {
	shapes, err := w.shapesOf(ctx, d.view.Table, slices.Collect(maps.Keys(byTenant)))
	for i := 0; err == nil && i < len(shapes); i++ {
		err = w.read(ctx, d, shapes[i], func(shape *rowShape, p *projection) error {
			return w.fetch(ctx, s, shape, p, byTenant[shape.Tenant()])
		})
	}
	return err
}

func (w *watchedShard) fetch(ctx context.Context, s *search, shape *rowShape, p *projection, matches []wanted) error {
	byIdentity := map[string][]wanted{}
	for _, match := range matches {
		byIdentity[match.identity()] = append(byIdentity[match.identity()], match)
	}
	identities := slices.Collect(maps.Keys(byIdentity))
	err := w.FetchRows(ctx, shape.Shape, shape.table, identities, func(tuple schema.Tuple) {
		row := shape.table.Row(tuple)
		key, has := p.appendRowKey(nil, row)
		for _, match := range byIdentity[string(shape.table.AppendTupleIdentity(nil, tuple))] {
			if has && bytes.Equal(key, match.key) {
				match.row = s.keep(appendRow(nil, shape.table, row))
			}
		}
	})
	return cmp.Or(err, s.gather(0))
}

// inTurn runs work once one of the shard's connections is free for reading rows.
func (w *watchedShard) inTurn(ctx context.Context, work func() error) error {
	if err := w.readers.enter(); err != nil {
		return err
	}
	defer w.readers.leave()
	select {
	case w.slots <- struct{}{}:
		defer func() { <-w.slots }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// rowQuery reads one relation. It fails with source.ErrShapeChanged if the shape is out of date.
type rowQuery func(*rowShape, *projection) error

// read runs a query, and once more if the shape has changed. A relation that has gone has no rows.
func (w *watchedShard) read(ctx context.Context, d *definition, shape *rowShape, query rowQuery) error {
	outdated, err := shape.run(d, query)
	if !outdated {
		return err
	}
	w.shapes.forget(shape.Name, shape.Tenant())
	present, err := w.describe(ctx, shape.Name, []string{shape.Tenant()})
	if len(present) > 0 {
		_, err = present[0].run(d, query)
	}
	return err
}

// run tells whether a newer shape could mend its error.
func (s *rowShape) run(d *definition, query rowQuery) (outdated bool, err error) {
	if s.Problem != "" {
		return false, fmt.Errorf("table %s: %s", s.Qualified(), s.Problem)
	}
	p, err := d.project(s.table)
	if err != nil {
		return true, err
	}
	err = query(s, p)
	return errors.Is(err, source.ErrShapeChanged), err
}
