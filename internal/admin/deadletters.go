package admin

import (
	"context"
	"errors"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink/managed"
)

// maxDeadLetters is how many of one target's letters a command handles at a time.
const maxDeadLetters = 10000

// DeadLetter is a managed.DeadLetter with its target.
type DeadLetter struct {
	Target string `json:"target"`
	managed.DeadLetter
}

// DeadLetters lists the selected letters, and counts those of the selected targets that were not looked at.
// It asks no shard, so it works while one is down.
func (p *Pipeline) DeadLetters(ctx context.Context, s Selection) (letters []DeadLetter, more int, err error) {
	// A letter's key may be a local row's, which no other command takes.
	keys := s.Keys
	s.Keys = nil
	if s, err = p.resolveNames(s); err != nil {
		return nil, 0, err
	}
	among := func(selected []string, value string) bool {
		return len(selected) == 0 || slices.Contains(selected, value)
	}
	letters = []DeadLetter{}
	for _, target := range p.Targets {
		if !schema.Addresses(s.Target, target.Name()) {
			continue
		}
		found, total, err := target.DeadLetters(ctx, maxDeadLetters)
		if err != nil {
			return nil, 0, blame.On(target.Name(), err)
		}
		more += total - len(found)
		for _, letter := range found {
			_, captured := p.Config.Table(letter.Table)
			selected := among(s.Tables, letter.Table) && among(s.Shards, letter.Source) && among(keys, letter.ShardKey)
			if captured && selected {
				letters = append(letters, DeadLetter{target.Name(), letter})
			}
		}
	}
	return letters, more, nil
}

// Retry backfills the letters' shard keys for their targets. A letter goes when its row is stored, or found deleted.
// A shard that fails does not keep the others from being asked.
func (p *Pipeline) Retry(ctx context.Context, letters []DeadLetter) (queued []Queued, failed error) {
	type group struct{ shard, table, target string }
	keys := map[group][]string{}
	for _, letter := range letters {
		g := group{letter.Source, letter.Table, letter.Target}
		keys[g] = append(keys[g], letter.ShardKey)
	}
	queued, down := []Queued{}, map[string]bool{}
	for g, keys := range keys {
		if down[g.shard] {
			continue
		}
		id, err := p.retry(ctx, p.Shards[g.shard], schema.Scope{Table: g.table, Keys: keys, Target: g.target})
		if err != nil {
			down[g.shard], failed = true, errors.Join(failed, blame.On("shard "+g.shard, err))
			continue
		}
		queued = append(queued, Queued{g.shard, g.table, id})
	}
	return queued, failed
}

// retry covers the whole table unless the record keys are all shard keys, of the type that the table has now.
func (p *Pipeline) retry(ctx context.Context, shard *source.Shard, scope schema.Scope) (int64, error) {
	if !slices.ContainsFunc(scope.Keys, schema.IsLocalKey) {
		scope.Keys = slices.Compact(slices.Sorted(slices.Values(scope.Keys)))
		id, err := p.queue(ctx, shard, scope)
		if _, unfit := errors.AsType[Usage](err); !unfit {
			return id, err
		}
	}
	scope.Keys = nil
	return p.queue(ctx, shard, scope)
}
