package source

import (
	"context"
	"errors"
	"time"

	"github.com/shardstream/shardstream/internal/blame"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/pg"
)

const mirrorMigration = `
CREATE TABLE {schema}.mirror (name text PRIMARY KEY, version bigint NOT NULL, value text NOT NULL);
`

// mirrorTimeout keeps a silent shard from holding up what the others can answer.
const mirrorTimeout = 2 * time.Second

// Mirrored is a fact of another server's that the shards keep a copy of, so that it outlasts a restore of that server.
// The copy with the highest version counts. The zero value stands for none.
type Mirrored struct {
	Version int64
	Value   string
}

// Mirror stores a fact on every shard that lacks a later version, and returns once any one has it. The others may
// finish in the background. It stores nothing on a shard whose schema capture has yet to migrate.
func (shards Shards) Mirror(ctx context.Context, name string, fact Mirrored) (failed error) {
	outcomes := make(chan error, len(shards))
	for _, shard := range shards {
		go func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), mirrorTimeout)
			defer cancel()
			outcomes <- blame.On("shard "+shard.Name, pg.Exec(ctx, shard.own, `
				INSERT INTO {schema}.mirror AS m VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE
				SET version = excluded.version, value = excluded.value WHERE m.version < excluded.version`,
				name, fact.Version, fact.Value))
		}()
	}
	for range shards {
		err := <-outcomes
		if err == nil {
			return nil
		}
		failed = errors.Join(failed, pg.IgnoreMissing(err))
	}
	return failed
}

// Mirrored gives the latest version of a fact among the shards that answer, and an error too if any did not.
func (shards Shards) Mirrored(ctx context.Context, name string) (latest Mirrored, failed error) {
	ctx, cancel := context.WithTimeout(ctx, mirrorTimeout)
	defer cancel()
	type answer struct {
		fact Mirrored
		err  error
	}
	ask := func(shard string) answer {
		fact, err := pg.One[Mirrored](ctx, shards[shard].own,
			`SELECT version, value FROM {schema}.mirror WHERE name = $1`, name)
		return answer{fact, blame.On("shard "+shard, pg.IgnoreMissing(pg.IgnoreNoRows(err)))}
	}
	for _, a := range parallel.Map(lists.Keys(shards), ask) {
		failed = errors.Join(failed, a.err)
		if a.fact.Version > latest.Version {
			latest = a.fact
		}
	}
	return latest, failed
}
