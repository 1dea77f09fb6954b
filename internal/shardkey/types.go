package shardkey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
)

const (
	// The types are read again once they are typesMaxAge old, since a migration can change them.
	typesMaxAge = 10 * time.Second
	// hedgeDelay is how long a slow shard is waited for, before the next is asked too, or the old types are used.
	hedgeDelay = 250 * time.Millisecond
	askTimeout = 5 * time.Second
)

// keyType is the type of some tables' shard keys, with one of those columns.
type keyType struct {
	*source.Column
	table string
	// declared is the type in SQL with its length or precision, which Column.Cast lacks.
	declared string
}

func (t *keyType) String() string {
	return fmt.Sprintf("%s.%s, which is %s", t.table, t.Name, t.declared)
}

// keyTypes is what one shard has told. If there are no types, err says why.
type keyTypes struct {
	types []*keyType
	err   error
	shard string
	read  time.Time
}

// types keeps the last types that it has learnt for as long as no shard answers.
func (p *Printer) types(ctx context.Context) *keyTypes {
	old := cmp.Or(p.known.Load(), &keyTypes{})
	if time.Since(old.read) < typesMaxAge {
		return old
	}
	done := p.reading.DoChan("", func() (any, error) {
		now := *old
		found, err := askAny(context.WithoutCancel(ctx), p.inOrder(old.shard), p.readTypes)
		if now.err = err; err == nil {
			now = found
		}
		now.read = time.Now()
		p.known.Store(&now)
		return nil, nil
	})
	var slow <-chan time.Time
	if len(old.types) > 0 {
		slow = time.After(hedgeDelay)
	}
	select {
	case <-done:
		return p.known.Load()
	case <-slow:
		return old
	case <-ctx.Done():
		return &keyTypes{types: old.types, shard: old.shard, err: ctx.Err()}
	}
}

func (p *Printer) readTypes(ctx context.Context, shard *source.Shard) (keyTypes, error) {
	found := keyTypes{shard: shard.Name}
	catalogue, err := p.describeKeyed(ctx, shard)
	if err != nil {
		return found, err
	}
	for _, table := range lists.Keys(catalogue) {
		shape := catalogue[table][0]
		key := shape.Column(shape.ShardKey)
		if key == nil || slices.ContainsFunc(found.types, func(t *keyType) bool {
			return t.TypeOID == key.TypeOID && t.Modifier == key.Modifier
		}) {
			continue
		}
		declared, err := pg.Value[string](ctx, shard, `SELECT format_type($1, nullif($2, -1))`,
			key.TypeOID, key.Modifier)
		if err != nil {
			return found, err
		}
		found.types = append(found.types, &keyType{key, table, declared})
	}
	if len(found.types) == 0 {
		return found, errors.New("no table has a shard key")
	}
	return found, nil
}

// describeKeyed leaves out the tables in tenants' own schemas where it can, since there may be thousands.
func (p *Printer) describeKeyed(ctx context.Context, shard *source.Shard) (source.Catalogue, error) {
	tables, err := source.Shards{shard.Name: shard}.Tables(ctx, p.config)
	if err != nil || len(tables) == 0 {
		return shard.Describe(ctx, p.config, source.Pick{}) // capture has yet to list the patterns' tables
	}
	tables = lists.Filter(tables, func(table string) bool {
		entry, _ := p.config.Table(table)
		return entry.ShardKey != ""
	})
	if len(tables) == 0 {
		return nil, nil
	}
	return shard.Describe(ctx, p.config, source.Pick{Tables: tables})
}

// printAs gives each key's text, or nil for one that is no value of the type. It asks the named shard first.
func (p *Printer) printAs(ctx context.Context, t *keyType, keys []string, shard string) ([]*string, error) {
	printed := make([]*string, len(keys))
	var unsure []string
	var places []int
	for i, key := range keys {
		var sure bool
		if printed[i], sure = t.parse(key); !sure {
			unsure, places = append(unsure, key), append(places, i)
		}
	}
	if len(unsure) == 0 {
		return printed, nil
	}
	answers, err := askAny(ctx, p.inOrder(shard), func(ctx context.Context, shard *source.Shard) ([]*string, error) {
		return t.printOn(ctx, shard, unsure)
	})
	for i, answer := range answers {
		printed[places[i]] = answer
	}
	return printed, err
}

// printOn has Postgres print the keys. A cast cuts or rounds what does not fit, so the result must equal the key.
func (t *keyType) printOn(ctx context.Context, shard *source.Shard, keys []string) ([]*string, error) {
	const checkViolation = "23514"
	value := t.ValueSQL("k") + "::" + t.declared
	printed, err := pg.Column[*string](ctx, shard, fmt.Sprintf(
		`SELECT CASE WHEN %s THEN %s END FROM unnest($1::text[]) WITH ORDINALITY keys(k, n) ORDER BY n`,
		t.EqualsSQL(value, "k"), t.TextSQL(value)), keys)
	switch {
	case !pg.IsDataException(err) && !pg.Is(err, checkViolation):
		return printed, err
	case len(keys) == 1:
		return []*string{nil}, nil
	}
	first, err := t.printOn(ctx, shard, keys[:len(keys)/2])
	if err != nil {
		return nil, err
	}
	second, err := t.printOn(ctx, shard, keys[len(keys)/2:])
	return append(first, second...), err
}

// inOrder lists the shards by name, from the given one on.
func (p *Printer) inOrder(first string) []*source.Shard {
	names := lists.Keys(p.shards)
	i, _ := slices.BinarySearchFunc(names, first, strings.Compare)
	return lists.Map(slices.Concat(names[i:], names[:i]), func(name string) *source.Shard { return p.shards[name] })
}

// askAny returns the first answer of any shard. It asks the next one when the last has failed, or is slow.
func askAny[T any](
	ctx context.Context, shards []*source.Shard, ask func(context.Context, *source.Shard) (T, error),
) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return parallel.Any(ctx, shards, hedgeDelay, func(ctx context.Context, shard *source.Shard) (T, error) {
		value, err := ask(ctx, shard)
		return value, blame.On("shard "+shard.Name, err)
	})
}
