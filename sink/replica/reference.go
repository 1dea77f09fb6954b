package replica

import (
	"context"
	"errors"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/sink/managed"
)

// References returns the contents of a shard's replica of reference tables: those that are replicated and are captured
// from another shard. There may be none.
func References(cfg *config.Config, shard string) Contents {
	contents := Contents{
		Kind:  ReferenceKind,
		Takes: func(source string, table []byte) bool { return source == cfg.Tables[string(table)].Reference },
	}
	for _, name := range cfg.TableNames() {
		if table := cfg.Tables[name]; table.Replicate && table.Reference != shard {
			contents.Tables = append(contents.Tables, name)
		}
	}
	return contents
}

// PlanReferences returns the setup steps that a shard still needs before its reference tables can be replicated.
func PlanReferences(ctx context.Context, cfg *config.Config, shard *source.Shard) ([]managed.Step, error) {
	contents := References(cfg, shard.Name)
	if len(contents.Tables) == 0 {
		return nil, nil
	}
	r, err := Open(cfg, shard, contents)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	problems := errors.Join(CheckPrivilege(ctx, shard), r.checkFormat(ctx))
	for _, table := range contents.Tables {
		if _, err := r.inspect(ctx, table); err != nil && !isGone(ctx, cfg, table) {
			problems = errors.Join(problems, err)
		}
	}
	if problems != nil {
		return nil, problems
	}
	if _, err = r.Views(ctx); errors.Is(err, ErrReplaced) {
		return []managed.Step{managed.SQLStep(shard, r.createSQL())}, nil
	}
	return nil, err
}

// isGone tells whether a reference table is known to be missing on the shard that it is captured from.
func isGone(ctx context.Context, cfg *config.Config, table string) bool {
	home, err := source.Open(cfg, cfg.Tables[table].Reference)
	if err != nil {
		return false
	}
	defer home.Close()
	shape, err := describe(ctx, cfg, home, table)
	return err == nil && shape == nil
}
