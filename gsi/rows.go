package gsi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// rowFetcher reads matches' rows from the shards that hold them, and from no other.
type rowFetcher struct {
	config *config.Config
	shards source.Shards
	// shapes caches a *rowShape by shard and table, until a fetch finds it out of date.
	shapes sync.Map
}

type rowShape struct {
	*source.Shape
	table *schema.Table
}

type wanted struct {
	*Match
	key []byte
}

func (r *rowFetcher) fetch(ctx context.Context, s *search, d *definition, results []Result) error {
	byShard := map[string][]wanted{}
	for _, result := range results {
		for i := range result.Matches {
			match := &result.Matches[i]
			byShard[match.Shard] = append(byShard[match.Shard], wanted{match, result.key})
		}
	}
	err := inParallel(byShard, func(shard string, matches []wanted) error {
		err := r.fetchFrom(ctx, s, d, shard, matches)
		if errors.Is(err, source.ErrShapeChanged) {
			r.shapes.Delete([2]string{shard, d.view.Table})
			err = r.fetchFrom(ctx, s, d, shard, matches)
		}
		if err != nil {
			return fmt.Errorf("shard %s: %w", shard, err)
		}
		return nil
	})
	for i := range results {
		results[i].Matches = slices.DeleteFunc(results[i].Matches, func(m Match) bool { return m.row == nil })
	}
	return err
}

func (r *rowFetcher) shape(ctx context.Context, shard *source.Shard, name string) (*rowShape, error) {
	if known, ok := r.shapes.Load([2]string{shard.Name, name}); ok {
		return known.(*rowShape), nil
	}
	shape, err := shard.CapturedShape(ctx, r.config, name)
	if err != nil {
		return nil, err
	}
	table, err := shape.Table(name)
	if err != nil {
		return nil, err
	}
	found := &rowShape{shape, table}
	r.shapes.Store([2]string{shard.Name, name}, found)
	return found, nil
}

// fetchFrom gives a row to each match that still has one with its key.
func (r *rowFetcher) fetchFrom(ctx context.Context, s *search, d *definition, name string, matches []wanted) error {
	shard := r.shards[name]
	if shard == nil {
		return errors.New("it is not in this process's configuration")
	}
	shape, err := r.shape(ctx, shard, d.view.Table)
	if err != nil {
		return err
	}
	p, err := d.project(shape.table)
	if err != nil {
		r.shapes.Delete([2]string{name, d.view.Table})
		return err
	}
	byIdentity := map[string][]wanted{}
	for _, match := range matches {
		byIdentity[match.identity()] = append(byIdentity[match.identity()], match)
	}
	identities := slices.Collect(maps.Keys(byIdentity))
	err = shard.FetchRows(ctx, r.config.Tables[d.view.Table], shape.Shape, shape.table, identities, func(tuple schema.Tuple) {
		row := shape.table.Row(tuple)
		key, has := p.appendRowKey(nil, row)
		for _, match := range byIdentity[string(shape.table.AppendTupleIdentity(nil, tuple))] {
			if has && bytes.Equal(key, match.key) && s.gather(0) == nil {
				match.row = appendRow(nil, shape.table, row)
				s.size.Add(int64(len(match.row)))
			}
		}
	})
	return cmp.Or(err, s.gather(0))
}
