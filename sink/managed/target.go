// Package managed is what the pipeline's own targets have in common. Such a target is a sink.Target that setup,
// rebuild, verify and teardown look after.
//
// To add one, implement Target, pass the suite in package sinktest, and add its Kind to the registry in
// cmd/shardstream/internal/pipeline/targets.go. A target only makes storage calls. The rest is done for it:
//
//   - Package sink reads Kafka, drops duplicates, builds batches and checkpoints, and asks for backfills.
//   - schema.Projection decides what a view holds for a row, and Bindings caches that for each shape.
//   - Fold and LastChanges reduce a batch to each row's last change, and MergeSweeps its sweeps to one pass.
//   - Plan and Maintain here, and the commands above, plan views, swap generations and schedule maintenance.
package managed

import (
	"context"
	"errors"
	"time"

	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

// Kind is an entry of the registry of targets.
type Kind struct {
	// Name is the role that runs the targets. Each target has this name, or this name, a dot and one of its own.
	Name string
	// Open gives the targets of this kind that the configuration has, which may be none. They connect on demand.
	// With an error it also gives those that it has opened, for the caller to close.
	Open func(cfg *config.Config, shards source.Shards) ([]Target, error)
}

// Target is a sink.Target whose views the pipeline creates, rebuilds, verifies and drops.
// The methods that return steps change nothing themselves, so that a dry run can print the steps.
type Target interface {
	sink.Target

	// Prepare checks the server and the privileges, and gives the steps that create the target's own bookkeeping.
	// An error names its fix. Until those steps have run, Views and Checkpoints may fail.
	Prepare(ctx context.Context) ([]Step, error)
	// Destroy removes the bookkeeping, once every view is dropped.
	Destroy() []Step

	// Wanted names the views that the configuration asks for of a captured table.
	// exact is false if it asks only through a pattern, so that a table which does not fit is merely left out.
	Wanted(table string) (views []string, exact bool)
	// Define fills in a wanted view's Columns and Spec, which must depend on the configuration alone, and any Form.
	// It refuses, naming the fix, a view that could not work with the shapes that the table has on the shards.
	// Like every other method, it gets the shapes as the view's Selection leaves them.
	Define(ctx context.Context, view *sink.View, shapes []*schema.Table) error
	// Create makes an empty view and then records it. It replaces what an interrupted attempt left.
	Create(view sink.View, shapes []*schema.Table) ([]Step, error)
	// Update records a view's flags and Keying. If it is Serving and not Frozen, users' queries move to it atomically.
	Update(view sink.View) []Step
	// Drop forgets a view and removes its data. If it is Serving, the name that users query goes too.
	Drop(view sink.View) []Step

	// Audit opens a view for comparison with shards that have these shapes.
	Audit(ctx context.Context, view sink.View, shapes []*schema.Table) (Auditor, error)
	Close()

	// A target that has no use for the following methods gets them by embedding Defaults.

	// Refresh makes all that the checkpoints cover visible to queries.
	Refresh(ctx context.Context) error
	// DeadLetters lists, up to a limit, the rows that the target has rejected and not since stored or seen deleted.
	DeadLetters(ctx context.Context, limit int) (listed []DeadLetter, total int, err error)
	// Maintain does the background work that is due, such as erasing old versions of rows. Even with an error,
	// it says when to call it again. Zero means never.
	Maintain(ctx context.Context) (again time.Duration, err error)
	// Grants lists the statements that give the pipeline's login what it needs, unless the server is Postgres.
	Grants() []string
}

// Defaults suits a store whose writes are visible at once, which rejects no row and needs no maintenance.
type Defaults struct{}

// Refresh has nothing to wait for.
func (Defaults) Refresh(context.Context) error { return nil }

// DeadLetters gives none.
func (Defaults) DeadLetters(context.Context, int) ([]DeadLetter, int, error) { return nil, 0, nil }

// Maintain has nothing to do.
func (Defaults) Maintain(context.Context) (time.Duration, error) { return 0, nil }

// Grants gives none.
func (Defaults) Grants() []string { return nil }

// Keeps tells whether the configuration asks a target for a view of a captured table.
func Keeps(target Target, table string) bool {
	views, _ := target.Wanted(table)
	return len(views) > 0
}

// Plan defines the views that the configuration asks a target for, of the tables in shapes.
// They have no generation yet.
func Plan(ctx context.Context, target Target, shapes map[string][]*schema.Table) (views []sink.View, err error) {
	for _, table := range lists.Keys(shapes) {
		names, exact := target.Wanted(table)
		for _, name := range names {
			view := sink.View{Name: name, Table: table, Keying: sink.KeyingOf(shapes[table])}
			err = errors.Join(err, define(ctx, target, &view, shapes[table], exact))
			views = append(views, view)
		}
	}
	if err != nil {
		return nil, err
	}
	return views, nil
}
