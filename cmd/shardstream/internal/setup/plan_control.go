package setup

import (
	"context"
	"slices"

	"github.com/shardstream/shardstream/internal/control"
	"github.com/shardstream/shardstream/internal/fence"
	"github.com/shardstream/shardstream/internal/parallel"
	"github.com/shardstream/shardstream/internal/pg"
	"github.com/shardstream/shardstream/internal/source"
	"github.com/shardstream/shardstream/schema/placement"
)

// planControl also returns what the shards' fences must enforce once the plan has run.
func (p planner) planControl(ctx context.Context) (plan *ServerPlan, goal fence.Goal) {
	db := p.Control
	plan = newServerPlan("control database", db.Pool)
	if err := db.Pool.Ping(ctx); err != nil {
		plan.failed(pg.Unreachable(err))
		return plan, goal
	}
	found, err := db.Inspect(ctx, p.Shards) // a shard that does not answer has a problem in its own plan
	if plan.failed(err) {
		return plan, goal
	}
	migrations, err := db.PlanSchema(ctx)
	if plan.failed(err) {
		return plan, goal
	}
	plan.addSQL(migrations)
	if found.Lost() {
		p.mendableSeverity()(plan, "%v", found.Failures().Err())
		plan.addSQL(found.RecoverySQL())
	}
	recorded, applied := found.Current()
	goal, _ = (&fence.Goals{Control: db, Shards: p.Shards}).For(ctx, recorded) // as above
	goal.Placement = p.planPlacement(ctx, plan, recorded, applied.FilePlacement, found.Fenced() || goal.Moved)
	if applied.Config != p.Config.Fingerprint() {
		plan.addSQL(db.SetSQL(control.AppliedConfig, p.Config.Fingerprint()) + ";\n" + db.NoteSetupSQL())
	}
	return plan, goal
}

// planPlacement records where keys live. Until the first move, the configuration file decides that. From then on the
// shards are fenced, and only another move can change it. lastFile is the file's placement at the last setup.
// It returns the placement that says where keys will be.
func (p planner) planPlacement(
	ctx context.Context, plan *ServerPlan, recorded *control.Placement, lastFile string, fenced bool,
) *control.Placement {
	db, file := p.Control, control.FromFile(p.Config)
	edited, remember := file.SpecJSON() != lastFile, db.SetSQL(control.FilePlacement, file.SpecJSON())
	ringOverAll := file.Spec != nil && file.Spec.Ring != nil && len(file.Spec.Ring.Shards) == 0
	switch {
	case fenced && lastFile == "":
		plan.addSQL(remember) // the record of it is lost, so there is no telling whether it was edited
		if recorded != nil && !placesAlike(file, recorded) {
			plan.warn("keys have been moved, so the placement that the shards have kept applies, and not the file's: " +
				"see it with `shardstream route`, and change it with a move")
		}
	case recorded == nil && ringOverAll && p.wasCaptured(ctx):
		plan.block("it has lost the placement, and the file does not say which shards the ring was made over: " +
			"list them under placement.ring.shards, leaving out any that were added later")
	case !fenced && (recorded == nil || edited && recorded.Move == nil):
		// Only an edit of the file's placement changes the recorded one. Adding a shard moves no key.
		file.Epoch = 1
		if recorded != nil {
			file.Epoch += recorded.Epoch
		}
		plan.addSQL(db.RecordSQL(file.Routing, "setup") + ";\n" + remember)
		return file
	case edited:
		p.planEditedPlacement(plan, file, recorded, remember)
	}
	return recorded
}

// planEditedPlacement accepts an edit after the first move only if it takes no key anywhere. It records the edit if
// that changes the groups.
func (p planner) planEditedPlacement(plan *ServerPlan, file, recorded *control.Placement, remember string) {
	switch move := moveTo(file, recorded); {
	case !placesAlike(file, recorded):
		plan.block("the file's placement was edited, but keys have been moved, so that only a move can change it: " +
			"undo the edit, and use `shardstream reshard start --placement FILE`, " +
			"or `reshard adopt` if the rows are already there")
	case !move.Regroups():
		plan.addSQL(remember)
	case move.Crossing() != nil:
		plan.block("the file's placement was edited, and %v", move.Crossing())
	case recorded.Move != nil:
		plan.block("the file's groups were edited, but a move is open: finish or cancel it first")
	default:
		file.Epoch = recorded.Epoch + 1
		plan.addSQL(p.Control.RecordSQL(file.Routing, "setup") + ";\n" + remember)
	}
}

// wasCaptured tells whether capture has ever run on any shard.
func (p planner) wasCaptured(ctx context.Context) bool {
	return slices.Contains(parallel.Map(p.ShardList(), func(shard *source.Shard) bool {
		state, err := shard.State(ctx)
		return err == nil && state.Era > 0
	}), true)
}

// placesAlike tells whether a move from the recorded placement to the file's would take no key anywhere.
func placesAlike(file, recorded *control.Placement) bool {
	move := moveTo(file, recorded)
	return move != nil && len(move.Units()) == 0
}

// moveTo returns the move from the recorded placement to the file's, or nil if the file has none.
func moveTo(file, recorded *control.Placement) *control.Placement {
	if file.Spec == nil {
		return nil
	}
	routing := recorded.Routing
	routing.Move = &placement.Move{Shards: file.Shards, Spec: *file.Spec, Buckets: 1}
	move, _ := control.Compile(routing) // both have been compiled
	return move
}
