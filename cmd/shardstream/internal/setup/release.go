package setup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/shardstream/shardstream/cmd/shardstream/internal/pipeline"
	"github.com/shardstream/shardstream/internal/config"
	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
	"github.com/shardstream/shardstream/sink/managed"
	"github.com/shardstream/shardstream/sink/replica"
)

// Release takes the pipeline off shards. It leaves what the application depends on: the functions that it calls, and
// once keys have moved the fence, with the placement that it enforces.
type Release struct {
	config  *config.Config
	goal    fence.Goal
	remains fence.Remains
	// final is the placement that takes the place of an abandoned move, or nil.
	final *placement.Routing
}

// NewRelease is for a pipeline with the given placement.
func NewRelease(ctx context.Context, p *pipeline.Pipeline, current *control.Placement) *Release {
	r := &Release{config: p.Config}
	r.goal, _ = (&fence.Goals{Control: p.Control, Shards: p.Shards}).For(ctx, current) // any fence stays regardless
	if current.Spec != nil {
		r.remains = fence.Fence
	}
	return r
}

// choose applies teardown's options. An abandoned move ends on the side that takes its writes. If both sides take some,
// no placement can say so, and the move stays open in the fence.
func (r *Release) choose(o TeardownOptions) error {
	if o.DropFence {
		r.remains = fence.Checks
	}
	p := r.goal.Placement
	switch {
	case p == nil || p.Move == nil:
	case !o.AbandonMove:
		return errors.New("a move is open, and its rows would stay on two shards: " +
			"run `shardstream reshard finish` or `cancel` first, or pass --abandon-move")
	case len(p.Move.Writes) == 0:
		r.final = &placement.Routing{Epoch: p.Epoch + 1, Shards: p.Shards, Spec: p.Spec}
	case len(p.Move.Writes) == len(p.Units()):
		r.final = &placement.Routing{Epoch: p.Epoch + 1, Shards: p.Move.Shards, Spec: &p.Move.Spec}
	}
	return nil
}

// placementNotes says where keys are, if the configuration file may not.
func (r *Release) placementNotes() []string {
	p := r.goal.Placement
	if p == nil || p.Spec == nil || !r.goal.Moved && len(p.Shards) == len(r.config.Shards) {
		return nil
	}
	routing := p.Routing
	if r.final != nil {
		routing = *r.final
	}
	text, _ := json.Marshal(routing) // strings and integers cannot fail
	return []string{"The placement, which may differ from the file's, is: " + string(text)}
}

// Shard releases one shard, and puts back the replica identities that the pipeline found. The notes say where it could
// not, and whether the fence stays.
//
// The slot goes early, so that it keeps no WAL if a lock holds up the rest, and again at the end, in case a running
// capture was creating another. The record of the identities goes last, so that a second run can finish the work.
func (r *Release) Shard(ctx context.Context, shard *source.Shard) (notes []string, err error) {
	_, err = shard.State(ctx)
	if err != nil && !errors.Is(err, pg.ErrNotSetUp) {
		return nil, err
	}
	isSetUp := err == nil
	run := func(statements ...string) error {
		return managed.Run(ctx, lists.Map(statements, func(sql string) managed.Step {
			return managed.SQLStep(shard, sql)
		}))
	}
	// An earlier release's schema lacks what it takes to change an identity. One that is too damaged to upgrade must
	// still be removed, and the notes then name the identities that stay.
	if pending, _ := shard.Schema.Pending(ctx, shard); isSetUp && pending != "" {
		_ = run(source.WithLockTimeout(pending))
	}
	cfg := r.config
	replicas := replica.Schema(cfg, replica.MoveKind).Drop() + "; " + replica.Schema(cfg, replica.ReferenceKind).Drop()
	if err := run(replicas, shard.UnregisterSQL(), shard.DropSlotSQL()); err != nil {
		return nil, err
	}
	if isSetUp && r.goal.Moved && r.remains == fence.Fence {
		if err := r.completeFence(ctx, shard, run); err != nil {
			notes = append(notes, fmt.Sprintf("its fence is incomplete until the next setup: %v", err))
		}
	}
	identities, err := shard.PlanRelease(ctx, nil)
	if err != nil {
		return nil, err
	}
	drop, fenced, err := fence.ReleaseSQL(ctx, shard, r.remains, r.final)
	if err != nil {
		return nil, err
	}
	if fenced {
		notes = append(notes, "it keeps its fence and the placement, in schema "+shard.Kept.Name+
			"; to have it accept every key, run `shardstream teardown --yes --drop-fence`, or run there: "+
			pg.Schema{Name: shard.Kept.Name, Open: shard.Schema.Open}.Drop())
	}
	notes = lists.Map(append(identities.Notes, notes...), func(note string) string {
		return "shard " + shard.Name + ": " + note
	})
	return notes, run(append(identities.Statements, source.WithLockTimeout(drop), shard.DropSlotSQL())...)
}

// completeFence brings the fence up to date, since nothing will look after it from now on.
func (r *Release) completeFence(ctx context.Context, shard *source.Shard, run func(...string) error) error {
	plan, err := fence.NewPlan(ctx, r.config, shard, r.goal)
	if err != nil {
		return err
	}
	if plan.Functions != "" {
		if err := run(plan.Functions); err != nil {
			return err
		}
	}
	return run(plan.TablesSQL()...)
}
