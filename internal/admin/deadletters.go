package admin

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// maxDeadLetters is how many of one target's letters a command handles at a time.
const maxDeadLetters = 10000

// DeadLetter is a sink.DeadLetter with its target.
type DeadLetter struct {
	Target string `json:"target"`
	sink.DeadLetter
}

// DeadLetters lists the selected letters, and counts those of the selected targets that were not looked at.
func (p *Pipeline) DeadLetters(ctx context.Context, s Selection) (letters []DeadLetter, more int, err error) {
	keys := s.Keys
	s.Keys = nil
	if s, err = p.Resolve(ctx, s); err != nil {
		return nil, 0, err
	}
	letters = []DeadLetter{}
	for _, target := range p.Targets {
		if !sink.Addresses(s.Target, target.Name()) {
			continue
		}
		found, total, err := target.DeadLetters(ctx, maxDeadLetters)
		if err != nil {
			return nil, 0, blame.On(target.Name(), err)
		}
		more += total - len(found)
		for _, letter := range found {
			if slices.Contains(s.Tables, letter.Table) && slices.Contains(s.Shards, letter.Source) && (len(keys) == 0 || slices.Contains(keys, letter.ShardKey)) {
				letters = append(letters, DeadLetter{target.Name(), letter})
			}
		}
	}
	return letters, more, nil
}

// Retry backfills the letters' shard keys for their targets. A letter goes when its row is stored, or found deleted.
func (p *Pipeline) Retry(ctx context.Context, letters []DeadLetter) ([]Queued, error) {
	type group struct{ shard, table, target string }
	keys := map[group][]string{}
	for _, letter := range letters {
		g := group{letter.Source, letter.Table, letter.Target}
		keys[g] = append(keys[g], letter.ShardKey)
	}
	queued := []Queued{}
	for g, keys := range keys {
		id, err := p.queue(ctx, p.Shards[g.shard], schema.Scope{Table: g.table, Keys: keys, Target: g.target})
		if err != nil {
			return queued, blame.On("shard "+g.shard, err)
		}
		queued = append(queued, Queued{g.shard, g.table, id})
	}
	return queued, nil
}
