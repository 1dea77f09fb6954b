package ops

import (
	"context"
	"errors"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/managed"
)

// maxDeadLetters is how many of one target's dead letters a command handles at a time.
const maxDeadLetters = 10000

// DeadLetter is a managed.DeadLetter with its target.
type DeadLetter struct {
	Target string `json:"target"`
	managed.DeadLetter
}

// DeadLetters lists the selected dead letters, and counts those beyond maxDeadLetters that it has not looked at. It
// asks no shard, so it works while one is down.
func DeadLetters(
	ctx context.Context, p *pipeline.Pipeline, s pipeline.Selection,
) (dead []DeadLetter, more int, err error) {
	// Here --key may also be the record key of a local table's row, which ResolveNames would refuse.
	keys := s.Keys
	s.Keys = nil
	if s, err = p.ResolveNames(s); err != nil {
		return nil, 0, err
	}
	dead = []DeadLetter{}
	for _, target := range p.TargetsNamed(s.Target) {
		found, total, err := target.DeadLetters(ctx, maxDeadLetters)
		if err != nil {
			return nil, 0, blame.On(target.Name(), err)
		}
		more += total - len(found)
		for _, d := range found {
			selected := among(s.Tables, d.Table) && among(s.Shards, d.Source) && among(keys, d.ShardKey)
			if selected && p.Config.Captures(d.Table) {
				dead = append(dead, DeadLetter{target.Name(), d})
			}
		}
	}
	return dead, more, nil
}

// RetryDeadLetters has the dead letters' rows read again, each for its own target. A dead letter goes away when its row
// is stored, or is found deleted. A shard that fails does not keep the others from being asked.
func RetryDeadLetters(ctx context.Context, p *pipeline.Pipeline, dead []DeadLetter) (queued []Queued, failed error) {
	type group struct{ shard, table, target string }
	rows := map[group][]source.Reread{}
	for _, d := range dead {
		g := group{d.Source, d.Table, d.Target}
		rows[g] = append(rows[g], source.Reread{Identity: d.Identity})
	}
	queued, down := []Queued{}, map[string]bool{}
	for g, rows := range rows {
		if down[g.shard] {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, pipeline.RequestTimeout)
		id, err := p.Shards[g.shard].RequestRereads(limited, g.table, g.target, rows)
		cancel()
		if err != nil {
			down[g.shard] = true
			failed = errors.Join(failed, blame.On("shard "+g.shard, err))
			continue
		}
		queued = append(queued, Queued{g.shard, g.table, id})
	}
	return queued, failed
}
