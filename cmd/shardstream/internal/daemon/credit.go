package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/checkpoint"
	"github.com/shardstream/shardstream/internal/credit"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink"
	"github.com/shardstream/shardstream/sink/managed"
)

// viewsMaxAge is how long the pool of credit reuses a target's list of views, which is slow to read.
const viewsMaxAge = time.Second

// newCredit makes the pool from which a process's backfills take their credit.
func newCredit(p *pipeline.Pipeline) *credit.Pool {
	var targets []credit.Target
	for _, target := range p.Targets {
		if target.Pace().AnswersLookups {
			targets = append(targets, creditTarget(p, target))
		}
	}
	return credit.NewPool(targets, p.Config.API.MaxStaleness, p.Log)
}

// creditTarget counts a target as serving once a view that users read has all rows of some shard.
func creditTarget(p *pipeline.Pipeline, target sink.Target) credit.Target {
	var views []sink.View
	var listed time.Time
	read := func(ctx context.Context) (checkpoint.Set, bool, error) {
		if time.Since(listed) > viewsMaxAge {
			present, err := target.Views(ctx)
			if err != nil {
				return nil, false, err
			}
			views, listed = present, time.Now()
		}
		checkpoints, err := managed.ReadCheckpoints(ctx, target)
		serves := func(view sink.View) bool {
			complete := func(shard string) bool {
				complete := checkpoints.Coverage(view.ID(), shard).HasAllRows
				return complete
			}
			return view.Serving && !view.Lost && slices.ContainsFunc(source.ShardsOf(p.Config, view.Table), complete)
		}
		return checkpoints, slices.ContainsFunc(views, serves), err
	}
	return credit.Target{Name: target.Name(), Read: read}
}
