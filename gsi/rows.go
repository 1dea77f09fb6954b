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

type rowShape struct {
	*source.Shape
	table *schema.Table
	// unicode is set if the database is in UTF-8.
	unicode bool
}

type wanted struct {
	*Match
	key []byte
}

// fetchRows reads matches' rows from the shards that hold them, and from no other.
// It drops the matches that no longer have a row with their key.
func (f *Finder) fetchRows(ctx context.Context, s *search, d *definition, results []Result) error {
	byShard := map[string][]wanted{}
	for _, result := range results {
		for i := range result.Matches {
			match := &result.Matches[i]
			byShard[match.Shard] = append(byShard[match.Shard], wanted{match, result.key})
		}
	}
	err := inParallel(byShard, func(name string, matches []wanted) error {
		shard := f.shards[name]
		if shard == nil {
			return fmt.Errorf("shard %s is not in this process's configuration", name)
		}
		return shard.named(shard.read(ctx, d, func(shape *rowShape, p *projection) error { return shard.fetch(ctx, s, shape, p, matches) }))
	})
	for i := range results {
		results[i].Matches = slices.DeleteFunc(results[i].Matches, func(m Match) bool { return m.row == nil })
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

// read waits for its turn, and runs a query for the table's shape, again if that has changed.
func (w *watchedShard) read(ctx context.Context, d *definition, query func(*rowShape, *projection) error) (err error) {
	if err := w.readers.enter(); err != nil {
		return err
	}
	defer w.readers.leave()
	select {
	case w.slots <- struct{}{}:
		defer func() { <-w.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for range 2 {
		var shape *rowShape
		if shape, err = w.shape(ctx, d.view.Table); err != nil {
			return err
		}
		var p *projection
		if p, err = d.project(shape.table); err == nil {
			if err = query(shape, p); !errors.Is(err, source.ErrShapeChanged) {
				return err
			}
		}
		w.shapes.Delete(d.view.Table)
	}
	return err
}

func (w *watchedShard) shape(ctx context.Context, table string) (shape *rowShape, err error) {
	if known, ok := w.shapes.Load(table); ok {
		return known.(*rowShape), nil
	}
	shape = &rowShape{}
	if shape.Shape, err = w.CapturedShape(ctx, w.config, table); err != nil {
		return nil, err
	}
	if shape.table, err = shape.Table(); err != nil {
		return nil, err
	}
	if err = w.DB.QueryRow(ctx, `SELECT current_setting('server_encoding') = 'UTF8'`).Scan(&shape.unicode); err != nil {
		return nil, err
	}
	w.shapes.Store(table, shape)
	return shape, nil
}
