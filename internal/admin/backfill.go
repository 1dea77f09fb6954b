package admin

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
)

// Selection narrows a command. An empty field means all.
type Selection struct {
	Tables, Shards []string
	// Keys are shard keys.
	Keys   []string
	Target string
}

// Resolve checks a selection against the configuration, and fills in the tables and shards that it leaves open.
func (p *Pipeline) Resolve(s Selection) (Selection, error) {
	if _, err := p.TargetsNamed(s.Target); err != nil {
		return s, err
	}
	for _, name := range s.Shards {
		if _, err := p.ShardNamed(name); err != nil {
			return s, err
		}
	}
	if len(s.Shards) == 0 {
		s.Shards = p.Config.ShardNames()
	}
	given := s.Tables
	if s.Tables = nil; len(given) == 0 {
		s.Tables = slices.DeleteFunc(p.Config.TableNames(), func(name string) bool { return len(s.Keys) > 0 && p.Config.Tables[name].ShardKey == "" })
	}
	for _, name := range given {
		table, err := p.Config.ResolveTable(name)
		if err != nil {
			return s, Usage("--table " + err.Error())
		}
		if len(s.Keys) > 0 && p.Config.Tables[table].ShardKey == "" {
			return s, Usage(fmt.Sprintf("table %s is a reference table, so it has no shard key for --key", table))
		}
		s.Tables = append(s.Tables, table)
	}
	return s, nil
}

// Queued is a backfill that a shard has accepted.
type Queued struct {
	Shard string `json:"shard"`
	Table string `json:"table"`
	ID    int64  `json:"id"`
}

// Backfill queues a backfill of each selected table on each selected shard that has it.
func (p *Pipeline) Backfill(ctx context.Context, s Selection) ([]Queued, error) {
	s, err := p.Resolve(s)
	if err != nil {
		return nil, err
	}
	queued := []Queued{}
	for _, table := range s.Tables {
		for _, name := range source.Of(p.Config, table) {
			if !slices.Contains(s.Shards, name) {
				continue
			}
			id, err := p.queue(ctx, p.Shards[name], schema.Scope{Table: table, Keys: s.Keys, Target: s.Target})
			if err != nil {
				return queued, blame.On("shard "+name, err)
			}
			queued = append(queued, Queued{name, table, id})
		}
	}
	return queued, nil
}

func (p *Pipeline) queue(ctx context.Context, shard *source.Shard, scope schema.Scope) (id int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if scope.Keys, err = p.CanonicalKeys(ctx, shard, scope.Table, scope.Keys); err != nil {
		return 0, err
	}
	if id, err = shard.RequestBackfill(ctx, shard.DB, scope); err != nil {
		return 0, pg.NotSetUp(err)
	}
	return id, shard.Send(ctx, shard.DB, source.Signal{Wake: true})
}

// CanonicalKeys gives shard keys as Postgres prints them, which is how records and sweeps have them.
func (p *Pipeline) CanonicalKeys(ctx context.Context, shard *source.Shard, table string, keys []string) ([]string, error) {
	if len(keys) == 0 || p.Config.Tables[table].ShardKey == "" {
		return nil, nil
	}
	shape, err := shard.CapturedShape(ctx, p.Config, table)
	if err != nil {
		return nil, pg.NotSetUp(err)
	}
	key := shape.Column(shape.ShardKey)
	keys, err = pg.Column[string](ctx, shard.DB, `SELECT DISTINCT format('%s', k::`+key.Cast+`) FROM unnest($1::text[]) k`, keys)
	if pg.IsDataException(err) {
		return nil, Usage(fmt.Sprintf("--key takes values of %s.%s, which is %s: %v", table, key.Name, key.Cast, err))
	}
	return keys, err
}
